// LANES threads share a line, whose LENGTH elements are in PARTS parts that `locate_part` finds.
// With LANES_FIRST a vector holds V elements of one line; otherwise one element each of V lines.

constexpr int SHARES = THREADS / LANES, APART = LANES_FIRST ? 1 : SHARES, LINES = LANES_FIRST ? 1 : V;

// A thread reads a short share once, and holds it in registers for all passes.
constexpr int OWN = ceil_div(PARTS, LANES);
constexpr bool HOLDS = OWN * V <= 32;

// A thread's share: every LANES-th part from `lane` on. Threads past the last line read that one.
struct Share {
  int lane, item;
  At start;
  Vec<V> held[HOLDS ? OWN : 1];

  At at(int part) const {
    At place = locate_part(part);
    UNROLL for (int axis = 0; axis < 8; axis++) place.i[axis] += start.i[axis];
    return place;
  }

  // Calls `visit(part, x)` for each of its parts. Those that are not held are read AHEAD at a time.
  template <int AHEAD, typename Visit> void each_part(const Args& args, Visit visit) const {
    if (HOLDS) {
      UNROLL for (int i = 0; i < (HOLDS ? OWN : 0); i++) {
        if (PARTS % LANES == 0 || lane + i * LANES < PARTS) visit(lane + i * LANES, held[i]);
      }
      return;
    }
    _Pragma("unroll AHEAD") for (int part = lane; part < PARTS; part += LANES) visit(part, X::load<AXIS, V>(args, at(part)));
  }

  // Calls `visit(x, line)` for each of its elements.
  template <typename Visit> void each(const Args& args, Visit visit) const {
    each_part<4>(args, [&](int, const Vec<V>& x) {
      UNROLL for (int l = 0; l < V; l++) visit(x.v[l], l % LINES);
    });
  }

  // Stores `result(x, line)` for each of its elements.
  template <typename Result> void store(const Args& args, Result result) const {
    if (item >= ITEMS) return;
    each_part<1>(args, [&](int part, Vec<V> x) {
      const Sides<V> sides = fetch<AXIS, V>(args, at(part));
      UNROLL for (int l = 0; l < V; l++) x.v[l] = result(x.v[l], l % LINES);
      finish<AXIS, V>(args, at(part), x, sides);
    });
  }
};

inline Share this_share(const Args& args) {
  const int item = blockIdx.x * SHARES + (LANES_FIRST ? threadIdx.x / LANES : threadIdx.x % SHARES);
  Share share = {int(threadIdx.x / APART % LANES), item, locate(min(item, ITEMS - 1))};
  UNROLL for (int i = 0; i < (HOLDS ? OWN : 0); i++) share.held[i] = X::load<AXIS, V>(args, share.at(min(share.lane + i * LANES, PARTS - 1)));
  return share;
}
