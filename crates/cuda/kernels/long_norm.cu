// What the two kernels of a normalisation with few long lines share: a group norm's, or an instance norm's.
//
// An image is a table of ROWS pixels by COLUMNS vectors. A block has one of its RUNS runs of rows.
// A thread keeps to one column, and LANES threads share that column's rows.
// A vector holds one element each of LINES lines, or else elements of one line, which then has MEMBERS columns.

constexpr int LANES = THREADS / COLUMNS, RUN = ceil_div(ROWS, RUNS), GROUPS = COLUMNS * LINES / MEMBERS;

inline At place_of(int column, int row) {
  At at = locate_image(blockIdx.x / RUNS);
  const At across = locate_column(column), down = locate_row(row);
  UNROLL for (int axis = 0; axis < 8; axis++) at.i[axis] += across.i[axis] + down.i[axis];
  return at;
}

struct Share {
  int column = threadIdx.x % COLUMNS, lane = threadIdx.x / COLUMNS;
  int first_row = blockIdx.x % RUNS * RUN + lane;
  int end_row = lane < LANES ? min(int(blockIdx.x % RUNS + 1) * RUN, ROWS) : 0;

  // The first element of each of its lines. Sums are of the distances from it, so a large mean cannot drown them.
  Vec<V> origins(const Args& args) const {
    if (!CENTRE) return splat<V>(0.0f);
    const Vec<V> first = X::load<AXIS, V>(args, place_of(column / MEMBERS * MEMBERS, 0));
    return LINES == 1 ? splat<V>(first.v[0]) : first;
  }
};

// The sum of some distances, and that of their squares.
struct __align__(8) Moments {
  float sum, squares;

  void add(const Moments& other) { sum += other.sum, squares += other.squares; }
};
