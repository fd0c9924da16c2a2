// LANES threads share a line, whose LENGTH elements are in PARTS parts that `locate_part` finds.
// With LANES_FIRST a vector holds V elements of one line; otherwise one element each of V lines.

constexpr int SHARES = THREADS / LANES, APART = LANES_FIRST ? 1 : SHARES, LINES = LANES_FIRST ? 1 : V;

// A thread's share: every LANES-th part from `lane` on. Threads past the last line read that one.
struct Share {
  int lane, item;
  At start;

  At at(int part) const {
    At place = locate_part(part);
    UNROLL for (int axis = 0; axis < 8; axis++) place.i[axis] += start.i[axis];
    return place;
  }

  // Stores `result(x, line)` for each of its elements.
  template <typename Result> void store(const Args& args, Result result) const {
    if (item >= ITEMS) return;
    _Pragma("unroll 1") for (int part = lane; part < PARTS; part += LANES) {
      const Sides<V> sides = fetch<AXIS, V>(args, at(part));
      Vec<V> x = X::load<AXIS, V>(args, at(part));
      UNROLL for (int l = 0; l < V; l++) x.v[l] = result(x.v[l], l % LINES);
      finish<AXIS, V>(args, at(part), x, sides);
    }
  }
};

inline Share this_share() {
  const int item = blockIdx.x * SHARES + (LANES_FIRST ? threadIdx.x / LANES : threadIdx.x % SHARES);
  return {int(threadIdx.x / APART % LANES), item, locate(min(item, ITEMS - 1))};
}
