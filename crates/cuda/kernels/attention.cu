// Attention on tensor cores, with no matrix of scores in memory. It follows tiles.cu.
//
// A block has BM queries, in TM fragments of 16 for each warp, and meets the KEYS keys BN at a time. Each query
// weighs its scores against a peak, and rescales its fp32 sums when a score comes that is much higher.
//
//   X      the queries, HEIGHT by DEPTH      Values   the values transposed, WIDTH by KEYS
//   Y      the keys, KEYS by DEPTH           bias()   the mask's value, or 0
//
// If PLAIN, there is no mask and the scale is positive. The scale then waits for the exponent, where it is free.

typedef Tile<X, HEIGHT, DEPTH, BM, padded(DEPTH)> QueryTile;
typedef Tile<Y, KEYS, DEPTH, BN, padded(DEPTH)> KeyTile;
typedef Tile<Values, WIDTH, KEYS, padded(WIDTH), BN> ValueTile;

constexpr int TILES = ceil_div(KEYS, BN), STEPS = padded(DEPTH) / 16;
// The tiles that may still be on their way while one is used.
constexpr int PENDING = STAGES > 2 ? STAGES - 2 : 0;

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

constexpr float FACTOR_TO_EXPONENT = PLAIN ? 1.0f : 1.44269504f;

// A peak stays while no weight passes 2 to this power, which fp16 holds as exactly as it holds 1.
constexpr float HEADROOM = 8.0f;

inline float scaled(float score) { return PLAIN ? score * (SCALE * 1.44269504f) : score; }

// The weight of a scaled score. A mask may have hidden every key so far, which leaves the peak at -infinity.
inline float weight(float score, float peak) {
  return power_of_two((score - (peak == -infinity() ? 0.0f : peak)) * FACTOR_TO_EXPONENT);
}

// Raises the peaks where a score needs that. A peak passes over a NaN, whose weight stays NaN.
inline void raise_peaks(const Scores (&scores)[TM], Softmax (&softmax)[TM], Sums (&sums)[TM]) {
  float highest[TM][2];
  bool outgrows = false;
  UNROLL for (int query = 0; query < 2 * TM; query++) {
    const int m = query / 2;
    const int q = query % 2;
    float own = fmaxf(scores[m][0][2 * q], scores[m][0][2 * q + 1]);
    UNROLL for (int n = 1; n < BN / 8; n++) own = fmaxf(own, fmaxf(scores[m][n][2 * q], scores[m][n][2 * q + 1]));
    highest[m][q] = scaled(own);
    outgrows |= highest[m][q] > softmax[m].peak[q] + HEADROOM / FACTOR_TO_EXPONENT;
  }
  if (TILES > 1 && !__any_sync(0xffffffff, outgrows)) return;
  UNROLL for (int query = 0; query < 2 * TM; query++) {
    const int m = query / 2;
    const int q = query % 2;
    float peak = fmaxf(highest[m][q], softmax[m].peak[q]);
    UNROLL for (int step = 1; step < 4; step *= 2) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    const float fading = weight(softmax[m].peak[q], peak);
    softmax[m].peak[q] = peak;
    softmax[m].total[q] *= fading;
    UNROLL for (int i = 0; i < (TILES > 1 ? padded(WIDTH) / 4 : 0); i++) sums[m][i / 2][2 * q + i % 2] *= fading;
  }
}

// The weights of 16 keys. Two neighbouring fragments of scores lie in the lanes as one left operand does.
inline void weigh(const Scores& scores, int step, Softmax& softmax, unsigned (&weights)[4]) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int q = i % 2;
    const float first = weight(scaled(scores[2 * step + i / 2][2 * q]), softmax.peak[q]);
    const float second = weight(scaled(scores[2 * step + i / 2][2 * q + 1]), softmax.peak[q]);
    softmax.total[q] += first + second;
    weights[i] = narrow_pair(first, second);
  }
}

inline void normalise(Softmax& softmax, Sums& sums) {
  UNROLL for (int q = 0; q < 2; q++) {
    UNROLL for (int step = 1; step < 4; step *= 2) softmax.total[q] += __shfl_xor_sync(0xffffffff, softmax.total[q], step);
    const float share = reciprocal(softmax.total[q]);
    UNROLL for (int n = 0; n < padded(WIDTH) / 8; n++) sums[n][2 * q] *= share, sums[n][2 * q + 1] *= share;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(const Args args) {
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
  UNROLL for (int tile = 1; tile < STAGES - 1; tile++) load(tile);
  await_copies<PENDING>();
  __syncthreads();
  unsigned queries[STEPS][TM][4];
  Softmax softmax[TM];
  UNROLL for (int m = 0; m < TM; m++) {
    UNROLL for (int step = 0; step < STEPS; step++) QueryTile::fragment<true>(queries[step][m], (Half*)shared, warp_row + 16 * m, 16 * step);
    softmax[m] = {{-infinity(), -infinity()}, {0.0f, 0.0f}};
  }

  Sums sums[TM] = {};
  _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
    if (STAGES > 1 && tile + STAGES - 1 < TILES) load(tile + STAGES - 1);
    else commit_copies();
    if (HEIGHT % BM == 0 || first_row + warp_row < HEIGHT) {
      Scores scores[TM] = {};
      UNROLL for (int step = 0; step < STEPS; step++) KeyTile::multiply(scores, queries[step], keys(tile), 16 * step);
      UNROLL for (int m = 0; m < TM; m++) score(args, at, first_row + warp_row + 16 * m, tile * BN, scores[m]);
      raise_peaks(scores, softmax, sums);
      UNROLL for (int step = 0; step < BN / 16; step++) {
        unsigned weights[TM][4];
        UNROLL for (int m = 0; m < TM; m++) weigh(scores[m], step, softmax[m], weights[m]);
        ValueTile::multiply(sums, weights, keys(tile) + KeyTile::SIZE, 16 * step);
      }
    }
    await_copies<PENDING>();
    __syncthreads();
  }

  UNROLL for (int m = 0; m < TM; m++) {
    normalise(softmax[m], sums[m]);
    store_sums(args, at, first_row + warp_row + 16 * m, 0, sums[m]);
  }
}
