// Linear attention, with a block for each head and fp32 accumulators.
//
// The block first computes the matrix KV: the transposed keys times the values, with the sum of the keys as one
// more column. A result is then a query times KV, divided by the query times that last column plus EPSILON.
//
// Generated declarations:
//   X           the queries, QUERIES by HEAD_SIZE
//   Y           the keys, KEYS by HEAD_SIZE
//   Values      the values, KEYS by VALUE_SIZE
//   RANK        the tensors' number of axes, of which the last two hold those matrices
//   RECTIFIES   whether the queries and keys pass through a ReLU first

// The adjacent results that a thread computes at once.
constexpr int V = 8;
// KV is computed in tiles of 4 by 4. A team of threads splits the keys for each tile.
constexpr int TILES = HEAD_SIZE * VALUE_SIZE / 16;
constexpr int TEAM_SIZE = THREADS / TILES;

struct __align__(16) Float4 { float v[4]; };

// A row of KV has one more `Float4` than a value, whose first element is the sum of the keys.
constexpr int KV_ROW_LENGTH = VALUE_SIZE / 4 + 1;
typedef Float4 KvMatrix[HEAD_SIZE][KV_ROW_LENGTH];

// Loads N elements, from `first` on, of the row of the matrix T for `token`. Unless `valid`, it returns zeros.
// `at` selects the head.
template <typename T, int N> inline Vec<N> read_row(const Args& args, Coord at, int token, int first, bool valid) {
  at.i[RANK - 2] = token;
  at.i[RANK - 1] = first;
  return T::template read<RANK - 1, N>(T::address(args, T::offset(at)), valid);
}

// The feature map that is applied to each element of a query or a key.
inline float feature_map(float x) { return RECTIFIES ? max_nan(x, 0.0f) : x; }

// Computes KV into `partials[0]`. The rest of `partials` is scratch space. The whole block must call this.
inline void compute_kv(const Args& args, const Coord& head, KvMatrix (&partials)[TEAM_SIZE]) {
  const int member = threadIdx.x / TILES;
  const int row = threadIdx.x % TILES / (VALUE_SIZE / 4) * 4;
  const int column = threadIdx.x % (VALUE_SIZE / 4) * 4;
  Float4 acc[4] = {};
  float key_sums[4] = {};
  UNROLL_BY(8) for (int first = 0; first < KEYS; first += TEAM_SIZE) {
    const bool exists = KEYS % TEAM_SIZE == 0 || first + member < KEYS;
    const Vec<4> key = read_row<Y, 4>(args, head, first + member, row, exists);
    const Vec<4> value = read_row<Values, 4>(args, head, first + member, column, exists);
    UNROLL for (int i = 0; i < 4; i++) {
      UNROLL for (int l = 0; l < 4; l++) acc[i].v[l] += feature_map(key.v[i]) * value.v[l];
      key_sums[i] += feature_map(key.v[i]);
    }
  }
  UNROLL for (int i = 0; i < 4; i++) {
    partials[member][row + i][column / 4] = acc[i];
    if (column == 0) partials[member][row + i][VALUE_SIZE / 4] = Float4{{key_sums[i]}};
  }
  __syncthreads();
  for (int item = threadIdx.x; item < HEAD_SIZE * KV_ROW_LENGTH; item += THREADS) {
    Float4 sum = {};
    UNROLL_BY(16) for (int part = 0; part < TEAM_SIZE; part++) {
      const Float4 partial = partials[part][item / KV_ROW_LENGTH][item % KV_ROW_LENGTH];
      UNROLL for (int l = 0; l < 4; l++) sum.v[l] += partial.v[l];
    }
    partials[0][item / KV_ROW_LENGTH][item % KV_ROW_LENGTH] = sum;
  }
  __syncthreads();
}

KERNEL {
  __shared__ KvMatrix partials[TEAM_SIZE];
  Coord at = locate(blockIdx.x);
  compute_kv(args, at, partials);
  const KvMatrix& kv = partials[0];

  NO_UNROLL for (int item = threadIdx.x; item < QUERIES * VALUE_SIZE / V; item += THREADS) {
    const int token = item / (VALUE_SIZE / V);
    const int column = item % (VALUE_SIZE / V) * V;
    Vec<V> acc = splat<V>(0.0f);
    float denominator = 0.0f;
    UNROLL_BY(2) for (int first = 0; first < HEAD_SIZE; first += 8) {
      const Vec<8> query = read_row<X, 8>(args, at, token, first, true);
      UNROLL for (int i = 0; i < 8; i++) {
        const float feature = feature_map(query.v[i]);
        UNROLL for (int l = 0; l < V; l++) acc.v[l] += feature * kv[first + i][column / 4 + l / 4].v[l % 4];
        denominator += feature * kv[first + i][VALUE_SIZE / 4].v[0];
      }
    }
    const float inverse = 1.0f / (denominator + EPSILON);
    UNROLL for (int l = 0; l < V; l++) acc.v[l] *= inverse;
    at.i[RANK - 2] = token;
    at.i[RANK - 1] = column;
    store_result<RANK - 1, V>(args, at, acc, load_extras<RANK - 1, V>(args, at));
  }
}
