// Attention on tensor cores, with no matrix of scores in memory. It follows tiles.cu.
//
// A block has BM queries, in TM fragments of 16 for each warp, and meets the KEYS keys BN at a time. Each query
// keeps its highest score so far, and rescales its fp32 sums when a higher one comes.
//
//   X      the queries, HEIGHT by DEPTH      Values   the values transposed, WIDTH by KEYS
//   Y      the keys, KEYS by DEPTH           bias()   the mask's value, or 0
//
// If PLAIN, there is no mask and the scale is positive. The scale then waits for the exponent, where it is free.

typedef Tile<X, HEIGHT, DEPTH, BM, padded(DEPTH)> QueryTile;
typedef Tile<Y, KEYS, DEPTH, BN, padded(DEPTH)> KeyTile;
typedef Tile<Values, WIDTH, KEYS, padded(WIDTH), BN> ValueTile;

constexpr int TILES = ceil_div(KEYS, BN), STEPS = padded(DEPTH) / 16;

typedef float Scores[BN / 8][4];
typedef float Sums[padded(WIDTH) / 8][4];

// A thread has two queries of a fragment, 8 apart, and shares each with three other lanes.
struct Softmax { float peak[2], total[2]; };

// Scales and masks the products of a fragment's queries, from `row` on, with the keys from `first` on.
inline void score(const Args& args, At at, int row, int first, Scores& scores) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int n = 0; n < (PLAIN ? 0 : BN / 8); n++) {
    UNROLL for (int i = 0; i < 4; i++) {
      at.i[RANK - 2] = min(row + lane / 4 + i / 2 * 8, HEIGHT - 1);
      const int key = first + 8 * n + lane % 4 * 2 + i % 2;
      at.i[RANK - 1] = KEYS % BN == 0 ? key : min(key, KEYS - 1);
      scores[n][i] = scores[n][i] * SCALE + bias(args, at);
    }
  }
  if (KEYS % BN == 0 || first + BN <= KEYS) return;
  UNROLL for (int n = 0; n < BN / 8; n++) {
    UNROLL for (int i = 0; i < 4; i++) {
      if (8 * n + lane % 4 * 2 + i % 2 >= KEYS % BN) scores[n][i] = -infinity();
    }
  }
}

// Turns scores into weights of at most 1. The peak passes over a NaN, but its weight stays one.
inline void weigh(Scores& scores, Softmax& softmax, Sums& sums) {
  const float factor = PLAIN ? SCALE * 1.44269504f : 1.0f;
  UNROLL for (int q = 0; q < 2; q++) {
    float peak = fmaxf(scores[0][2 * q], scores[0][2 * q + 1]);
    UNROLL for (int n = 1; n < BN / 8; n++) peak = fmaxf(peak, fmaxf(scores[n][2 * q], scores[n][2 * q + 1]));
    UNROLL for (int step = 1; step < 4; step *= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    peak = fmaxf(peak * factor, softmax.peak[q]);
    // A mask may have hidden every key so far.
    const float base = peak == -infinity() ? 0.0f : peak;
    const auto weight = [&](float score) { return PLAIN ? power_of_two(score - base) : exponential(score - base); };
    const float fading = weight(softmax.peak[q]);
    softmax.peak[q] = peak;
    softmax.total[q] *= fading;
    UNROLL for (int i = 2 * q; i < 2 * q + 2; i++) {
      UNROLL for (int n = 0; n < (TILES > 1 ? padded(WIDTH) / 8 : 0); n++) sums[n][i] *= fading;
      UNROLL for (int n = 0; n < BN / 8; n++) softmax.total[q] += scores[n][i] = weight(scores[n][i] * factor);
    }
  }
}

inline void normalise(Softmax& softmax, Sums& sums) {
  UNROLL for (int q = 0; q < 2; q++) {
    UNROLL for (int step = 1; step < 4; step *= 2) softmax.total[q] += __shfl_xor_sync(0xffffffff, softmax.total[q], step);
    const float share = reciprocal(softmax.total[q]);
    UNROLL for (int n = 0; n < padded(WIDTH) / 8; n++) sums[n][2 * q] *= share, sums[n][2 * q + 1] *= share;
  }
}

KERNEL {
  SHARED_BYTES(shared);
  const At at = locate(blockIdx.x / ceil_div(HEIGHT, BM));
  const int first_row = blockIdx.x % ceil_div(HEIGHT, BM) * BM;
  const int warp_row = threadIdx.x / 32 * 16 * TM;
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
  unsigned queries[STEPS][TM][4];
  Softmax softmax[TM];
  UNROLL for (int m = 0; m < TM; m++) {
    UNROLL for (int step = 0; step < STEPS; step++) QueryTile::fragment<true>(queries[step][m], (Half*)shared, warp_row + 16 * m, 16 * step);
    softmax[m] = {{-infinity(), -infinity()}, {0.0f, 0.0f}};
  }

  Sums sums[TM] = {};
  _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
    if (tile + 1 < TILES) load(tile + 1);
    if (HEIGHT % BM == 0 || first_row + warp_row < HEIGHT) {
      Scores scores[TM] = {};
      UNROLL for (int step = 0; step < STEPS; step++) KeyTile::multiply(scores, queries[step], keys(tile), 16 * step);
      UNROLL for (int m = 0; m < TM; m++) score(args, at, first_row + warp_row + 16 * m, tile * BN, scores[m]);
      UNROLL for (int m = 0; m < TM; m++) weigh(scores[m], softmax[m], sums[m]);
      UNROLL for (int step = 0; step < BN / 16; step++) {
        // Two neighbouring fragments of sums lie in the lanes as one left operand does.
        unsigned weights[TM][4];
        UNROLL for (int m = 0; m < TM; m++) {
          UNROLL for (int i = 0; i < 4; i++) weights[m][i] = narrow_pair(scores[m][2 * step + i / 2][i % 2 * 2], scores[m][2 * step + i / 2][i % 2 * 2 + 1]);
        }
        ValueTile::multiply(sums, weights, keys(tile) + KeyTile::SIZE, 16 * step);
      }
    }
    await_copies<0>();
    __syncthreads();
  }

  UNROLL for (int m = 0; m < TM; m++) {
    normalise(softmax[m], sums[m]);
    store_sums(args, at, first_row + warp_row + 16 * m, 0, sums[m]);
  }
}
