// What attention.cu and matmul_mma.cu share (sm_80 and later): tiles of matrices in shared memory, their
// multiplication with `mma.sync`, and the storing of the results.
//
// Generated declarations:
//   RANK                    the tensors' number of axes. The last two hold a matrix, with any strides
//   locate(index)           the coordinates along the other axes of the matrix with that index in the batch
//   HEIGHT, WIDTH           the rows and columns of a result
//   ROW_AXIS, COLUMN_AXIS   the axes of Out that count those rows, and those columns

typedef unsigned short Half;

constexpr int padded_to_16(int length) { return ceil_div(length, 16) * 16; }

// An fp16 tile of ROWS by K elements in shared memory, from the matrix T of MATRIX_ROWS by MATRIX_K elements.
// The tile keeps the matrix's memory order, so that it can be copied 16 bytes at a time.
// A line is a row of the tile, or a column if the matrix is column-major.
template <typename T, int MATRIX_ROWS, int MATRIX_K, int ROWS, int K> struct Tile {
  static constexpr bool COLUMN_MAJOR = T::stride(RANK - 2) == 1;
  // The axis of T that runs along a line, and the axis that counts the lines.
  static constexpr int INNER_AXIS = COLUMN_MAJOR ? RANK - 2 : RANK - 1;
  static constexpr int OUTER_AXIS = COLUMN_MAJOR ? RANK - 1 : RANK - 2;
  // The length of a line and the number of lines: in the tile, and in the whole matrix.
  static constexpr int LENGTH = COLUMN_MAJOR ? ROWS : K;
  static constexpr int LINES = COLUMN_MAJOR ? K : ROWS;
  static constexpr int MATRIX_LENGTH = COLUMN_MAJOR ? MATRIX_ROWS : MATRIX_K;
  static constexpr int MATRIX_LINES = COLUMN_MAJOR ? MATRIX_K : MATRIX_ROWS;
  // The adjacent elements that one copy moves.
  static constexpr int CHUNK = T::SIZE == 2 ? min(T::access_width(INNER_AXIS, 8), MATRIX_LENGTH & -MATRIX_LENGTH) : 1;
  // The elements from one line to the next. With an odd multiple of 16 bytes, `ldmatrix` has no bank conflicts.
  static constexpr int PITCH = LENGTH + 8;
  // The elements that are reserved for the tile, which are enough for either order.
  static constexpr int SIZE = ROWS * K + 8 * (ROWS + K);

  // Starts the copies to `tile` of the elements from `first_row` and `first_k` on. `at` selects the matrix.
  // Elements outside the matrix become zeros.
  static void load(const Args& args, Half* tile, Coord at, int first_row, int first_k) {
    // In each pass the block covers whole lines, so a thread's chunks lie a constant distance apart.
    constexpr int THREADS_PER_LINE = min(LENGTH / CHUNK, THREADS);
    constexpr int LINES_PER_PASS = min(THREADS / THREADS_PER_LINE, LINES);
    const int line = threadIdx.x / THREADS_PER_LINE;
    if (LINES_PER_PASS * THREADS_PER_LINE < THREADS && line >= LINES_PER_PASS) return;
    UNROLL for (int first = 0; first < LENGTH; first += THREADS_PER_LINE * CHUNK) {
      const int position = first + threadIdx.x % THREADS_PER_LINE * CHUNK;
      if (first + THREADS_PER_LINE * CHUNK > LENGTH && position >= LENGTH) break;
      at.i[OUTER_AXIS] = (COLUMN_MAJOR ? first_k : first_row) + line;
      at.i[INNER_AXIS] = (COLUMN_MAJOR ? first_row : first_k) + position;
      const char* first_from = T::address(args, T::offset(at));
      UNROLL_BY(8) for (int pass_line = 0; pass_line < LINES; pass_line += LINES_PER_PASS) {
        if (LINES % LINES_PER_PASS != 0 && pass_line + line >= LINES) break;
        const bool valid = (MATRIX_LINES % LINES == 0 || at.i[OUTER_AXIS] + pass_line < MATRIX_LINES)
                        && (MATRIX_LENGTH % LENGTH == 0 || at.i[INNER_AXIS] < MATRIX_LENGTH);
        const char* from = first_from + (long long)T::SIZE * T::stride(OUTER_AXIS) * pass_line;
        Half* to = tile + (line + pass_line) * PITCH + position;
        // `cp.async` moves at least 4 bytes and cannot convert, so a single element goes through a register.
        if (CHUNK == 1) *to = float_to_half(T::template read<0, 1>(from, valid).v[0]);
        else copy_async<CHUNK == 1 ? 4 : 2 * CHUNK>(to, from, valid);
      }
    }
  }

  // Loads the tile's 16 by 16 elements from `row` and `k` on: as one A fragment if IS_A, and else as two B fragments.
  template <bool IS_A> static void load_fragment(unsigned (&to)[4], const Half* tile, int row, int k) {
    const unsigned lane = threadIdx.x % 32;
    row += (IS_A ? lane / 8 % 2 : lane / 16) * 8;
    k += (IS_A ? lane / 16 : lane / 8 % 2) * 8;
    if (COLUMN_MAJOR) ldmatrix_transposed(to, tile + (k + lane % 8) * PITCH + row);
    else ldmatrix(to, tile + (row + lane % 8) * PITCH + k);
  }

  // One MMA step with this tile as the B matrix, for its 16 elements of each row from `k` on.
  // The products of the A fragment `a[m]` with all rows of the tile are added to `acc[m]`.
  template <int M>
  static void multiply(float (&acc)[M][ROWS / 8][4], const unsigned (&a)[M][4], const Half* tile, int k) {
    UNROLL for (int n = 0; n < ROWS / 16; n++) {
      unsigned b[4];
      load_fragment<false>(b, tile, 16 * n, k);
      UNROLL for (int m = 0; m < M; m++) {
        mma(acc[m][2 * n], a[m], b[0], b[1]);
        mma(acc[m][2 * n + 1], a[m], b[2], b[3]);
      }
    }
  }
};

// Applies the epilogue to V adjacent results of one row, and stores them unless they lie outside the matrix at `at`.
template <int V> inline void store_vector(const Args& args, Coord at, int row, int column, const Vec<V>& values) {
  // The extra inputs are loaded at clamped coordinates, which needs no branch.
  Coord clamped = at;
  clamped.i[ROW_AXIS] = min(row, HEIGHT - 1);
  clamped.i[COLUMN_AXIS] = min(column, WIDTH - V);
  at.i[ROW_AXIS] = row;
  at.i[COLUMN_AXIS] = column;
  store_result<COLUMN_AXIS, V>(args, at, values, load_extras<COLUMN_AXIS, V>(args, clamped),
                               row < HEIGHT && column < WIDTH);
}

// Applies the epilogue to a warp's N accumulator fragments, and stores them in the matrix at `at`.
// They hold 16 rows by 8 * N columns, from `first_row` and `first_column` on.
template <int N>
inline void store_accumulators(const Args& args, const Coord& at, int first_row, int first_column,
                               const float (&acc)[N][4]) {
  const int lane = threadIdx.x % 32;
  // In each fragment, a lane has two adjacent results in the upper 8 rows, and two in the lower 8.
  UNROLL for (int lower = 0; lower < 2; lower++) {
    const int row = first_row + lane / 4 + 8 * lower;
    if (WIDTH % 4 != 0) {
      UNROLL for (int i = 0; i < 2 * N; i++) {
        const int column = first_column + i / 2 * 8 + lane % 4 * 2 + i % 2;
        store_vector(args, at, row, column, splat<1>(acc[i / 2][2 * lower + i % 2]));
      }
      continue;
    }
    // Pairs of lanes exchange results, so that the even lane has four adjacent ones of the fragment `n`, and the odd
    // lane four of `n + 1`. A warp's store then fills whole 32-byte sectors.
    const bool odd = lane % 2;
    UNROLL for (int n = 0; n < N; n += 2) {
      Vec<4> values;
      UNROLL for (int l = 0; l < 2; l++) {
        const float first = acc[n][2 * lower + l];
        const float second = acc[n + 1][2 * lower + l];
        const float received = __shfl_xor_sync(ALL_LANES, odd ? first : second, 1);
        values.v[l] = odd ? received : first;
        values.v[2 + l] = odd ? second : received;
      }
      store_vector(args, at, row, first_column + 8 * (n + odd) + lane % 4 / 2 * 4, values);
    }
  }
}
