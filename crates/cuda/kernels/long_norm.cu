// What long_norm_sum.cu and long_norm_apply.cu share. Together they compute a group norm or an instance norm.
//
// An image is seen as a table with a row for each pixel, and a column for each vector of V channels.
// A group is the channels that are normalised together, over all pixels. A block takes a range of the rows.
//
// Generated declarations:
//   locate_image, locate_row, locate_column   functions whose coordinates add up to those of a vector
//   ROWS, COLUMNS       the size of the table
//   ROW_SPLITS          the blocks that split the rows of one image
//   AXIS, V             the axis along which a vector lies, and its length
//   GROUPS_PER_VECTOR   V if each channel is a group of its own, and otherwise 1
//   COLUMNS_PER_GROUP   the columns that one group spans
//   LENGTH              the elements of a group
//   CENTRE, EPSILON     whether the mean is subtracted, and what is added to the variance
//   PARTIALS            the slot of the `Moments` that the first kernel leaves for the second: [block][group]

// A thread stays in one column. The threads of a column are a team, and split the block's rows.
constexpr int TEAM_SIZE = THREADS / COLUMNS;
constexpr int BLOCK_ROWS = ceil_div(ROWS, ROW_SPLITS);
constexpr int GROUPS = COLUMNS * GROUPS_PER_VECTOR / COLUMNS_PER_GROUP;

// The coordinates of the vector at `column` and `row` of this block's image.
inline Coord locate_vector(int column, int row) {
  Coord at = locate_image(blockIdx.x / ROW_SPLITS);
  const Coord of_column = locate_column(column);
  const Coord of_row = locate_row(row);
  UNROLL for (int axis = 0; axis < 8; axis++) at.i[axis] += of_column.i[axis] + of_row.i[axis];
  return at;
}

// The calling thread's part of the table: every TEAM_SIZE-th row of `column`, from `first_row` up to `end_row`.
struct ThreadRows {
  int column = threadIdx.x % COLUMNS;
  int member = threadIdx.x / COLUMNS;
  int first_row = blockIdx.x % ROW_SPLITS * BLOCK_ROWS + member;
  // If COLUMNS does not divide THREADS, the last threads have no rows.
  int end_row = member < TEAM_SIZE ? min(int(blockIdx.x % ROW_SPLITS + 1) * BLOCK_ROWS, ROWS) : 0;

  // For each of the thread's V channels, the first element of that channel's group.
  // The moments are of the elements less this shift, so that a large mean does not cancel the variance's digits.
  Vec<V> shifts(const Args& args) const {
    if (!CENTRE) return splat<V>(0.0f);
    const Vec<V> first = X::load<AXIS, V>(args, locate_vector(column / COLUMNS_PER_GROUP * COLUMNS_PER_GROUP, 0));
    return GROUPS_PER_VECTOR == 1 ? splat<V>(first.v[0]) : first;
  }
};

// The sum of some shifted elements, and the sum of their squares.
struct __align__(8) Moments {
  float sum;
  float sum_of_squares;

  void add(const Moments& other) {
    sum += other.sum;
    sum_of_squares += other.sum_of_squares;
  }
};
