// How norm.cu and softmax.cu go through their input in several passes. It follows team.cu.
//
// A line is the elements that are normalised together. A team takes one item: either one line, or V adjacent lines.
// The item is read as vectors, which the team's members split.
//
// Generated declarations:
//   ITEMS, locate(item)               the number of items, and the coordinates of an item's first element
//   VECTORS, locate_vector(vector)    the vectors of an item, and a vector's coordinates relative to the item's
//   AXIS, V                           the axis along which a vector lies, and its length
//   ALONG_LINE                        whether a vector holds V elements of one line, and not one of each of V lines
//   LENGTH                            the elements of a line

constexpr int TEAMS = THREADS / TEAM_SIZE;
// The distance in `threadIdx.x` between a team's members, chosen so that consecutive threads read adjacent vectors.
constexpr int MEMBER_STRIDE = ALONG_LINE ? 1 : TEAMS;
// The lines of an item.
constexpr int LINES = ALONG_LINE ? 1 : V;

constexpr int VECTORS_PER_THREAD = ceil_div(VECTORS, TEAM_SIZE);
// Whether a thread's slice is short enough to be loaded once, and kept in registers for all passes.
constexpr bool IN_REGISTERS = VECTORS_PER_THREAD * V <= 32;

// One thread's slice of an item: every TEAM_SIZE-th vector from the vector `member` on.
struct LineSlice {
  int member;
  int item;     // may be ITEMS or more. Such a thread reads the last item, and stores nothing
  Coord start;  // of the item
  Vec<V> registers[IN_REGISTERS ? VECTORS_PER_THREAD : 1];

  // The coordinates of the item's vector number `vector`.
  Coord coord_of(int vector) const {
    Coord at = locate_vector(vector);
    UNROLL for (int axis = 0; axis < 8; axis++) at.i[axis] += start.i[axis];
    return at;
  }

  // Calls `visit(vector, values)` for each vector of the slice. A loop that loads them is unrolled UNROLLED times.
  template <int UNROLLED, typename Visit> void for_each_vector(const Args& args, Visit visit) const {
    if (IN_REGISTERS) {
      UNROLL for (int i = 0; i < (IN_REGISTERS ? VECTORS_PER_THREAD : 0); i++) {
        if (VECTORS % TEAM_SIZE == 0 || member + i * TEAM_SIZE < VECTORS) visit(member + i * TEAM_SIZE, registers[i]);
      }
      return;
    }
    UNROLL_BY(UNROLLED) for (int vector = member; vector < VECTORS; vector += TEAM_SIZE) {
      visit(vector, X::load<AXIS, V>(args, coord_of(vector)));
    }
  }

  // Calls `visit(x, line)` for each element `x` of the slice. `line` is its line within the item.
  template <typename Visit> void for_each_element(const Args& args, Visit visit) const {
    for_each_vector<4>(args, [&](int, const Vec<V>& x) {
      UNROLL for (int l = 0; l < V; l++) visit(x.v[l], l % LINES);
    });
  }

  // Stores `result(x, line)` in Out, through the epilogue, for each element `x` of the slice.
  template <typename Result> void store(const Args& args, Result result) const {
    if (item >= ITEMS) return;
    for_each_vector<1>(args, [&](int vector, Vec<V> x) {
      const ExtraInputs<V> extras = load_extras<AXIS, V>(args, coord_of(vector));
      UNROLL for (int l = 0; l < V; l++) x.v[l] = result(x.v[l], l % LINES);
      store_result<AXIS, V>(args, coord_of(vector), x, extras);
    });
  }
};

// The calling thread's slice. If IN_REGISTERS, this loads its elements.
inline LineSlice this_slice(const Args& args) {
  const int item = blockIdx.x * TEAMS + (ALONG_LINE ? threadIdx.x / TEAM_SIZE : threadIdx.x % TEAMS);
  LineSlice slice = {int(threadIdx.x / MEMBER_STRIDE % TEAM_SIZE), item, locate(min(item, ITEMS - 1))};
  UNROLL for (int i = 0; i < (IN_REGISTERS ? VECTORS_PER_THREAD : 0); i++) {
    slice.registers[i] = X::load<AXIS, V>(args, slice.coord_of(min(slice.member + i * TEAM_SIZE, VECTORS - 1)));
  }
  return slice;
}
