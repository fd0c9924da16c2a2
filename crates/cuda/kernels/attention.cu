// Flash attention on tensor cores (sm_80 and later): softmax(Q K^T * SCALE + mask) V. It follows tiles.cu.
//
// A block takes BM queries of one head, and goes through the keys and values in tiles. The scores are never stored.
// The softmax is online: each query has a running maximum, and its fp32 accumulators are rescaled when that rises.
//
// Generated declarations:
//   X                 the queries, HEIGHT by HEAD_SIZE
//   Y                 the keys, KEYS by HEAD_SIZE
//   Values            the values, transposed: WIDTH by KEYS
//   mask(args, at)    the additive mask at `at`, or 0 if there is none
//   SCALE             the factor of the dot products
//   FOLDS_SCALE       whether SCALE is applied in the exponent, at no cost. That needs SCALE > 0 and no mask
//   BM, TM            the queries of a block, and the fragments of 16 queries that each warp has
//   BN, STAGES        the keys of a tile, and the buffers in shared memory that the tiles stream through
//   RESIDENT_BLOCKS   the blocks that must fit on a multiprocessor

typedef Tile<X, HEIGHT, HEAD_SIZE, BM, padded_to_16(HEAD_SIZE)> QueryTile;
typedef Tile<Y, KEYS, HEAD_SIZE, BN, padded_to_16(HEAD_SIZE)> KeyTile;
typedef Tile<Values, WIDTH, KEYS, padded_to_16(WIDTH), BN> ValueTile;

constexpr int TILES = ceil_div(KEYS, BN);
// The MMA steps of 16 along the head size, in the product of queries and keys.
constexpr int K_STEPS = padded_to_16(HEAD_SIZE) / 16;
// The tiles whose copies may still be in flight while one tile is used.
constexpr int PENDING_TILES = STAGES > 2 ? STAGES - 2 : 0;

// A lane's part of the scores of 16 queries and one tile of keys, as MMA accumulator fragments.
typedef float Scores[BN / 8][4];
// A lane's part of the weighted sums of values for 16 queries.
typedef float Accumulators[padded_to_16(WIDTH) / 8][4];

// The online softmax's state for a lane's two queries of a fragment, which are 8 rows apart.
// Four lanes share each query: they have the same running maximum, and each has a part of the denominator.
struct Softmax {
  float running_max[2];
  float denominator[2];
};

// Turns the dot products of 16 queries and one tile of keys into scores.
// It applies the scale and the mask, unless FOLDS_SCALE, and gives -infinity to keys past the last one.
inline void scale_and_mask(const Args& args, Coord at, int first_query, int first_key, Scores& scores) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int n = 0; n < (FOLDS_SCALE ? 0 : BN / 8); n++) {
    UNROLL for (int i = 0; i < 4; i++) {
      at.i[RANK - 2] = min(first_query + lane / 4 + i / 2 * 8, HEIGHT - 1);
      const int key = first_key + 8 * n + lane % 4 * 2 + i % 2;
      at.i[RANK - 1] = KEYS % BN == 0 ? key : min(key, KEYS - 1);
      scores[n][i] = scores[n][i] * SCALE + mask(args, at);
    }
  }
  if (KEYS % BN == 0 || first_key + BN <= KEYS) return;
  UNROLL for (int n = 0; n < BN / 8; n++) {
    UNROLL for (int i = 0; i < 4; i++) {
      if (8 * n + lane % 4 * 2 + i % 2 >= KEYS % BN) scores[n][i] = -infinity();
    }
  }
}

// The factor that turns a result of `scaled` into a base-2 exponent.
constexpr float TO_BASE_2 = FOLDS_SCALE ? 1.0f : LOG2_E;

// A running maximum is updated only once a softmax weight would exceed 2^HEADROOM.
// Weights up to that size have the same relative precision in fp16 as weights up to 1.
constexpr float HEADROOM = 8.0f;

// With FOLDS_SCALE, multiplies a score by SCALE and log2(e) at once. Otherwise the score is already scaled.
inline float scaled(float score) { return FOLDS_SCALE ? score * (SCALE * LOG2_E) : score; }

// The unnormalised softmax weight of a scaled score.
// If the mask has hidden every key so far, the maximum is -infinity, and subtracting that would give NaN.
inline float softmax_weight(float score, float running_max) {
  return fast_exp2((score - (running_max == -infinity() ? 0.0f : running_max)) * TO_BASE_2);
}

// Updates the running maxima with a tile's scores, and rescales the denominators and accumulators to match.
// It does nothing unless a score in the warp exceeds its running maximum by more than the headroom.
// A NaN score does not change a maximum, but its weight is NaN, so it still reaches the result.
inline void update_maxima(const Scores (&scores)[TM], Softmax (&softmax)[TM], Accumulators (&acc)[TM]) {
  float tile_max[TM][2];
  bool exceeds_headroom = false;
  UNROLL for (int query = 0; query < 2 * TM; query++) {
    const int m = query / 2;
    const int q = query % 2;
    float lane_max = fmaxf(scores[m][0][2 * q], scores[m][0][2 * q + 1]);
    UNROLL for (int n = 1; n < BN / 8; n++) {
      lane_max = fmaxf(lane_max, fmaxf(scores[m][n][2 * q], scores[m][n][2 * q + 1]));
    }
    tile_max[m][q] = scaled(lane_max);
    exceeds_headroom |= tile_max[m][q] > softmax[m].running_max[q] + HEADROOM / TO_BASE_2;
  }
  if (TILES > 1 && !__any_sync(ALL_LANES, exceeds_headroom)) return;
  UNROLL for (int query = 0; query < 2 * TM; query++) {
    const int m = query / 2;
    const int q = query % 2;
    float new_max = fmaxf(tile_max[m][q], softmax[m].running_max[q]);
    UNROLL for (int distance = 1; distance < 4; distance *= 2) {
      new_max = fmaxf(new_max, __shfl_xor_sync(ALL_LANES, new_max, distance));
    }
    const float rescale = softmax_weight(softmax[m].running_max[q], new_max);
    softmax[m].running_max[q] = new_max;
    softmax[m].denominator[q] *= rescale;
    UNROLL for (int i = 0; i < (TILES > 1 ? padded_to_16(WIDTH) / 4 : 0); i++) {
      acc[m][i / 2][2 * q + i % 2] *= rescale;
    }
  }
}

// Computes the softmax weights of the tile's keys from `16 * step` on as an A fragment, and adds them to the
// denominators. Two adjacent accumulator fragments have the layout of one A fragment, so no shuffle is needed.
inline void softmax_weights(const Scores& scores, int step, Softmax& softmax, unsigned (&weights)[4]) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int q = i % 2;
    const float first = softmax_weight(scaled(scores[2 * step + i / 2][2 * q]), softmax.running_max[q]);
    const float second = softmax_weight(scaled(scores[2 * step + i / 2][2 * q + 1]), softmax.running_max[q]);
    softmax.denominator[q] += first + second;
    weights[i] = floats_to_half2(first, second);
  }
}

// Sums each query's denominator over its four lanes, and divides the query's accumulators by it.
inline void normalise(Softmax& softmax, Accumulators& acc) {
  UNROLL for (int q = 0; q < 2; q++) {
    UNROLL for (int distance = 1; distance < 4; distance *= 2) {
      softmax.denominator[q] += __shfl_xor_sync(ALL_LANES, softmax.denominator[q], distance);
    }
    const float inverse = fast_reciprocal(softmax.denominator[q]);
    UNROLL for (int n = 0; n < padded_to_16(WIDTH) / 8; n++) {
      acc[n][2 * q] *= inverse;
      acc[n][2 * q + 1] *= inverse;
    }
  }
}

KERNEL_WITH_OCCUPANCY(RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  const Coord head = locate(blockIdx.x / ceil_div(HEIGHT, BM));
  const int first_row = blockIdx.x % ceil_div(HEIGHT, BM) * BM;
  const int warp_row = threadIdx.x / 32 * 16 * TM;
  // Shared memory holds the queries, and then a tile of keys and a tile of values for each stage.
  const auto stage_of = [&](unsigned tile) {
    return (Half*)shared + QueryTile::SIZE + tile % STAGES * (KeyTile::SIZE + ValueTile::SIZE);
  };
  const auto load_tile = [&](int tile) {
    KeyTile::load(args, stage_of(tile), head, tile * BN, 0);
    ValueTile::load(args, stage_of(tile) + KeyTile::SIZE, head, 0, tile * BN);
    commit_copies();
  };
  QueryTile::load(args, (Half*)shared, head, first_row, 0);
  load_tile(0);
  UNROLL for (int tile = 1; tile < STAGES - 1; tile++) load_tile(tile);
  await_copies<PENDING_TILES>();
  __syncthreads();
  unsigned queries[K_STEPS][TM][4];
  Softmax softmax[TM];
  UNROLL for (int m = 0; m < TM; m++) {
    UNROLL for (int step = 0; step < K_STEPS; step++) {
      QueryTile::load_fragment<true>(queries[step][m], (Half*)shared, warp_row + 16 * m, 16 * step);
    }
    softmax[m] = {{-infinity(), -infinity()}, {0.0f, 0.0f}};
  }

  Accumulators acc[TM] = {};
  NO_UNROLL for (int tile = 0; tile < TILES; tile++) {
    if (STAGES > 1 && tile + STAGES - 1 < TILES) load_tile(tile + STAGES - 1);
    else commit_copies();
    const bool warp_has_queries = HEIGHT % BM == 0 || first_row + warp_row < HEIGHT;
    if (warp_has_queries) {
      Scores scores[TM] = {};
      UNROLL for (int step = 0; step < K_STEPS; step++) {
        KeyTile::multiply(scores, queries[step], stage_of(tile), 16 * step);
      }
      UNROLL for (int m = 0; m < TM; m++) {
        scale_and_mask(args, head, first_row + warp_row + 16 * m, tile * BN, scores[m]);
      }
      update_maxima(scores, softmax, acc);
      UNROLL for (int step = 0; step < BN / 16; step++) {
        unsigned weights[TM][4];
        UNROLL for (int m = 0; m < TM; m++) softmax_weights(scores[m], step, softmax[m], weights[m]);
        ValueTile::multiply(acc, weights, stage_of(tile) + KeyTile::SIZE, 16 * step);
      }
    }
    await_copies<PENDING_TILES>();
    __syncthreads();
  }

  UNROLL for (int m = 0; m < TM; m++) {
    normalise(softmax[m], acc[m]);
    store_accumulators(args, head, first_row + warp_row + 16 * m, 0, acc[m]);
  }
}
