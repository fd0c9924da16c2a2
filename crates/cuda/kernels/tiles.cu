// Tiles of matrices on their way through shared memory to the tensor cores (sm_80 and later).
// A matrix lies over the last two of a tensor's RANK axes, with any strides.

typedef unsigned short Half;

constexpr int padded(int length) { return ceil_div(length, 16) * 16; }

// ROWS by TERMS elements of the matrix T, which has ALL_ROWS by ALL_TERMS. Past its edges a tile holds zeros.
template <typename T, int ALL_ROWS, int ALL_TERMS, int ROWS, int TERMS> struct Tile {
  // A line of the tile runs along the matrix's dense axis, so that it can be copied 16 bytes at a time.
  static constexpr bool TURNED = T::stride(RANK - 2) == 1;
  static constexpr int ALONG = TURNED ? RANK - 2 : RANK - 1, SPAN = TURNED ? ROWS : TERMS;
  static constexpr int LENGTH = TURNED ? ALL_ROWS : ALL_TERMS;
  static constexpr int CHUNK = T::SIZE == 2 ? min(T::width(ALONG, 8), LENGTH & -LENGTH) : 1;
  // With lines an odd multiple of 16 bytes apart, eight of them cover all banks.
  static constexpr int PITCH = SPAN + 8, SIZE = ROWS * TERMS + 8 * (ROWS + TERMS);

  // Starts the copies of the tile that begins at `row` and `term` of the matrix at `at`.
  static void load(const Args& args, Half* tile, At at, int row, int term) {
    // The threads cover whole lines in each pass, so that a thread's pieces lie a constant distance apart.
    constexpr int LINES = TURNED ? TERMS : ROWS;
    constexpr int ALL_LINES = TURNED ? ALL_TERMS : ALL_ROWS;
    constexpr int OVER = TURNED ? RANK - 1 : RANK - 2;
    constexpr int PIECES = min(SPAN / CHUNK, THREADS);
    constexpr int LINES_A_PASS = min(THREADS / PIECES, LINES);
    const int line = threadIdx.x / PIECES;
    if (LINES_A_PASS * PIECES < THREADS && line >= LINES_A_PASS) return;
    UNROLL for (int first = 0; first < SPAN; first += PIECES * CHUNK) {
      const int place = first + threadIdx.x % PIECES * CHUNK;
      if (first + PIECES * CHUNK > SPAN && place >= SPAN) break;
      at.i[OVER] = (TURNED ? term : row) + line;
      at.i[ALONG] = (TURNED ? row : term) + place;
      const char* from = T::address(args, T::offset(at));
      _Pragma("unroll 8") for (int down = 0; down < LINES; down += LINES_A_PASS) {
        if (LINES % LINES_A_PASS != 0 && down + line >= LINES) break;
        const bool valid = (ALL_LINES % LINES == 0 || at.i[OVER] + down < ALL_LINES) && (LENGTH % SPAN == 0 || at.i[ALONG] < LENGTH);
        const char* piece = from + (long long)T::SIZE * T::stride(OVER) * down;
        Half* to = tile + (line + down) * PITCH + place;
        if (CHUNK == 1) *to = narrow(T::template read<0, 1>(piece, valid).v[0]);
        else copy_async<CHUNK == 1 ? 4 : 2 * CHUNK>(to, piece, valid);
      }
    }
  }

  // The 16 rows by 16 terms from `row` and `term`: as one LEFT operand, or else as two right ones of 8 rows.
  template <bool LEFT> static void fragment(unsigned (&to)[4], const Half* tile, int row, int term) {
    const unsigned lane = threadIdx.x % 32;
    row += (LEFT ? lane / 8 % 2 : lane / 16) * 8;
    term += (LEFT ? lane / 16 : lane / 8 % 2) * 8;
    if (TURNED) load_turned_matrices(to, tile + (term + lane % 8) * PITCH + row);
    else load_matrices(to, tile + (row + lane % 8) * PITCH + term);
  }

  // Adds each of `left`, which are 16 terms from `term` on, times each row of the tile to its `sums`.
  template <int M> static void multiply(float (&sums)[M][ROWS / 8][4], const unsigned (&left)[M][4], const Half* tile, int term) {
    UNROLL for (int n = 0; n < ROWS / 16; n++) {
      unsigned right[4];
      fragment<false>(right, tile, 16 * n, term);
      UNROLL for (int m = 0; m < M; m++) {
        multiply_matrices(sums[m][2 * n], left[m], right[0], right[1]);
        multiply_matrices(sums[m][2 * n + 1], left[m], right[2], right[3]);
      }
    }
  }
};

// Applies the epilogue to V neighbours in a row of the result, and stores them if they exist. The result's
// HEIGHT rows lie along its axis DOWN, and its WIDTH columns along ACROSS.
template <int V> inline void store_row(const Args& args, At at, int row, int column, const Vec<V>& values) {
  At nearest = at;
  nearest.i[DOWN] = min(row, HEIGHT - 1);
  nearest.i[ACROSS] = min(column, WIDTH - V);
  at.i[DOWN] = row;
  at.i[ACROSS] = column;
  finish<ACROSS, V>(args, at, values, fetch<ACROSS, V>(args, nearest), row < HEIGHT && column < WIDTH);
}

// The same for all of a warp's sums, which start at `row` and `column`. A lane has two neighbours in each fragment.
template <int N> inline void store_sums(const Args& args, const At& at, int row, int column, const float (&sums)[N][4]) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int lower = 0; lower < 2; lower++) {
    const int own_row = row + lane / 4 + 8 * lower;
    if (WIDTH % 4 != 0) {
      UNROLL for (int i = 0; i < 2 * N; i++) {
        store_row(args, at, own_row, column + i / 2 * 8 + lane % 4 * 2 + i % 2, splat<1>(sums[i / 2][2 * lower + i % 2]));
      }
      continue;
    }
    // Two lanes swap halves, so that each has four neighbours of one fragment, and a store fills whole sectors.
    const bool odd = lane % 2;
    UNROLL for (int n = 0; n < N; n += 2) {
      Vec<4> values;
      UNROLL for (int l = 0; l < 2; l++) {
        const float first = sums[n][2 * lower + l];
        const float second = sums[n + 1][2 * lower + l];
        const float theirs = __shfl_xor_sync(0xffffffff, odd ? first : second, 1);
        values.v[l] = odd ? theirs : first;
        values.v[2 + l] = odd ? second : theirs;
      }
      store_row(args, at, own_row, column + 8 * (n + odd) + lane % 4 / 2 * 4, values);
    }
  }
}
