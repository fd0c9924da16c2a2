// Linear attention, with a block for each head. All sums are fp32.
//
//   X        the queries, QUERIES by DEPTH      Values      the values, KEYS by WIDTH
//   Y        the keys, KEYS by DEPTH            RECTIFIES   whether queries and keys pass through a ReLU first
//
// The summary is the keys' transpose times the values, and has the sum of the keys as one more column.
// A result is a query times the summary, divided by the last column's product plus EPSILON.

// A thread's neighbouring results.
constexpr int V = 8;
constexpr int TILES = DEPTH * WIDTH / 16;
constexpr int LANES = THREADS / TILES;
constexpr int FOURS = WIDTH / 4 + 1;

struct __align__(16) Four { float v[4]; };
typedef Four Summary[DEPTH][FOURS];

template <typename T, int N> inline Vec<N> read_row(const Args& args, At at, int token, int first, bool valid) {
  at.i[RANK - 2] = token;
  at.i[RANK - 1] = first;
  return T::template read<RANK - 1, N>(T::address(args, T::offset(at)), valid);
}

inline float feature(float x) { return RECTIFIES ? larger(x, 0.0f) : x; }

// LANES threads share the tokens for each tile of 4 by 4 sums. The summary is the first of the `parts`.
// The whole block must call this.
inline void summarise(const Args& args, const At& head, Summary (&parts)[LANES]) {
  const int lane = threadIdx.x / TILES;
  const int row = threadIdx.x % TILES / (WIDTH / 4) * 4;
  const int column = threadIdx.x % (WIDTH / 4) * 4;
  Four sums[4] = {};
  float totals[4] = {};
  _Pragma("unroll 8") for (int first = 0; first < KEYS; first += LANES) {
    const bool exists = KEYS % LANES == 0 || first + lane < KEYS;
    const Vec<4> key = read_row<Y, 4>(args, head, first + lane, row, exists);
    const Vec<4> value = read_row<Values, 4>(args, head, first + lane, column, exists);
    UNROLL for (int i = 0; i < 4; i++) {
      UNROLL for (int l = 0; l < 4; l++) sums[i].v[l] += feature(key.v[i]) * value.v[l];
      totals[i] += feature(key.v[i]);
    }
  }
  UNROLL for (int i = 0; i < 4; i++) {
    parts[lane][row + i][column / 4] = sums[i];
    if (column == 0) parts[lane][row + i][WIDTH / 4] = Four{{totals[i]}};
  }
  __syncthreads();
  for (int item = threadIdx.x; item < DEPTH * FOURS; item += THREADS) {
    Four sum = {};
    _Pragma("unroll 16") for (int part = 0; part < LANES; part++) {
      const Four other = parts[part][item / FOURS][item % FOURS];
      UNROLL for (int l = 0; l < 4; l++) sum.v[l] += other.v[l];
    }
    parts[0][item / FOURS][item % FOURS] = sum;
  }
  __syncthreads();
}

KERNEL {
  __shared__ Summary parts[LANES];
  At at = locate(blockIdx.x);
  summarise(args, at, parts);
  const Summary& summary = parts[0];

  _Pragma("unroll 1") for (int item = threadIdx.x; item < QUERIES * WIDTH / V; item += THREADS) {
    const int token = item / (WIDTH / V);
    const int column = item % (WIDTH / V) * V;
    Vec<V> sums = splat<V>(0.0f);
    float total = 0.0f;
    _Pragma("unroll 2") for (int first = 0; first < DEPTH; first += 8) {
      const Vec<8> query = read_row<X, 8>(args, at, token, first, true);
      UNROLL for (int i = 0; i < 8; i++) {
        const float weight = feature(query.v[i]);
        UNROLL for (int l = 0; l < V; l++) sums.v[l] += weight * summary[first + i][column / 4 + l / 4].v[l % 4];
        total += weight * summary[first + i][WIDTH / 4].v[0];
      }
    }
    const float share = 1.0f / (total + EPSILON);
    UNROLL for (int l = 0; l < V; l++) sums.v[l] *= share;
    at.i[RANK - 2] = token;
    at.i[RANK - 1] = column;
    finish<RANK - 1, V>(args, at, sums, fetch<RANK - 1, V>(args, at));
  }
}
