// Attention on tensor cores, with no matrix of scores in memory. It follows tiles.cu.
//
// A block has BM queries, 16 for each warp, and meets the KEYS keys BN at a time. Each query keeps its
// highest score so far, and rescales its fp32 sums when a higher one comes.
//
//   X      the queries, HEIGHT by DEPTH      Values   the values transposed, WIDTH by KEYS
//   Y      the keys, KEYS by DEPTH           bias()   the mask's value, or 0

typedef Tile<X, HEIGHT, DEPTH, BM, padded(DEPTH)> QueryTile;
typedef Tile<Y, KEYS, DEPTH, BN, padded(DEPTH)> KeyTile;
typedef Tile<Values, WIDTH, KEYS, padded(WIDTH), BN> ValueTile;

constexpr int TILES = ceil_div(KEYS, BN), STEPS = padded(DEPTH) / 16;

// A thread has two queries, 8 apart, and shares each with three other lanes.
struct State { float peak[2], total[2], sums[padded(WIDTH) / 8][4]; };

// Scales and masks the products of a warp's queries, from `row` on, with the keys from `first` on.
inline void score(const Args& args, At at, int row, int first, float (&scores)[BN / 8][4]) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int n = 0; n < BN / 8; n++) {
    UNROLL for (int i = 0; i < 4; i++) {
      at.i[RANK - 2] = min(row + lane / 4 + i / 2 * 8, HEIGHT - 1);
      at.i[RANK - 1] = first + 8 * n + lane % 4 * 2 + i % 2;
      scores[n][i] = KEYS % BN == 0 || at.i[RANK - 1] < KEYS ? scores[n][i] * SCALE + bias(args, at) : -infinity();
    }
  }
}

// Turns scores into weights of at most 1. The peak passes over a NaN, but its weight stays one.
inline void weigh(float (&scores)[BN / 8][4], State& state) {
  UNROLL for (int q = 0; q < 2; q++) {
    float peak = state.peak[q];
    UNROLL for (int n = 0; n < BN / 8; n++) peak = fmaxf(peak, fmaxf(scores[n][2 * q], scores[n][2 * q + 1]));
    UNROLL for (int step = 1; step < 4; step *= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    // A mask may have hidden every key so far.
    const float base = peak == -infinity() ? 0.0f : peak, fading = exponential(state.peak[q] - base);
    state.peak[q] = peak;
    state.total[q] *= fading;
    UNROLL for (int i = 2 * q; i < 2 * q + 2; i++) {
      UNROLL for (int n = 0; n < padded(WIDTH) / 8; n++) state.sums[n][i] *= fading;
      UNROLL for (int n = 0; n < BN / 8; n++) state.total[q] += scores[n][i] = exponential(scores[n][i] - base);
    }
  }
}

KERNEL {
  SHARED_BYTES(shared);
  const At at = locate(blockIdx.x / ceil_div(HEIGHT, BM));
  const int first_row = blockIdx.x % ceil_div(HEIGHT, BM) * BM, warp_row = threadIdx.x / 32 * 16;
  const auto keys = [&](unsigned tile) { return (Half*)shared + QueryTile::SIZE + tile % STAGES * (KeyTile::SIZE + ValueTile::SIZE); };
  const auto load = [&](int tile) {
    KeyTile::load(args, keys(tile), at, tile * BN, 0);
    ValueTile::load(args, keys(tile) + KeyTile::SIZE, at, 0, tile * BN);
    commit_copies();
  };
  QueryTile::load(args, (Half*)shared, at, first_row, 0);
  load(0);
  await_copies<0>();
  __syncthreads();
  unsigned queries[STEPS][4];
  UNROLL for (int step = 0; step < STEPS; step++) QueryTile::fragment<true>(queries[step], (Half*)shared, warp_row, 16 * step);

  State state = {{-infinity(), -infinity()}};
  _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
    if (tile + 1 < TILES) load(tile + 1);
    if (HEIGHT % BM == 0 || first_row + warp_row < HEIGHT) {
      float scores[BN / 8][4] = {};
      UNROLL for (int step = 0; step < STEPS; step++) KeyTile::multiply(scores, queries[step], keys(tile), 16 * step);
      score(args, at, first_row + warp_row, tile * BN, scores);
      weigh(scores, state);
      UNROLL for (int step = 0; step < BN / 16; step++) {
        // Two neighbouring fragments of sums lie in the lanes as one left operand does.
        unsigned weights[4];
        UNROLL for (int i = 0; i < 4; i++) weights[i] = narrow_pair(scores[2 * step + i / 2][i % 2 * 2], scores[2 * step + i / 2][i % 2 * 2 + 1]);
        ValueTile::multiply(state.sums, weights, keys(tile) + KeyTile::SIZE, 16 * step);
      }
    }
    await_copies<0>();
    __syncthreads();
  }

  UNROLL for (int q = 0; q < 2; q++) {
    UNROLL for (int step = 1; step < 4; step *= 2) state.total[q] += __shfl_xor_sync(0xffffffff, state.total[q], step);
    const float share = 1.0f / state.total[q];
    UNROLL for (int n = 0; n < padded(WIDTH) / 8; n++) state.sums[n][2 * q] *= share, state.sums[n][2 * q + 1] *= share;
  }
  store_sums(args, at, first_row + warp_row, 0, state.sums);
}
