// What conv_mma.cu and conv_wmma.cu share: the split of the GEMM among blocks and warps, and the storing of results.
// It follows conv_gemm.cu. The GEMM's A matrix is the input, and its B matrix is the weights.
//
// Generated declarations:
//   BM, BN, BK    a block computes an output tile of BM rows by BN filters, from K tiles of length BK
//   STAGES        the buffers in shared memory that the K tiles stream through
//   WM, WN, WK    how many ways a block's warps split its rows, its filters and each K tile
//   SPLIT_K       the blocks that split K for one output tile. The last to finish adds up their partial sums
//   PARTIALS      the slot of the buffer for those partial sums
//   ARRIVALS      the slot of a counter of finished blocks for each output tile
//   V             the adjacent filters that a thread stores at once
//   CHUNK         the adjacent input channels that one copy moves
//   Accumulator   `float`, or `int` for INT8

// The K tiles of a block, and a warp's MMA steps of 16 in each of them.
constexpr int K_TILES = ceil_div(ceil_div(GEMM_K, BK), SPLIT_K);
constexpr int K_STEPS = BK / 16 / WK;
// A warp has TM fragments of 16 rows, and TN fragments of 16 filters.
constexpr int TM = BM / WM / 16;
constexpr int TN = BN / WN / 16;

// The block copies a tile of A in passes over whole rows. A thread copies CHUNK elements in each pass.
constexpr int A_THREADS_PER_ROW = BK / CHUNK;
constexpr int A_ROWS_PER_PASS = THREADS / A_THREADS_PER_ROW;
constexpr int A_PASSES = ceil_div(BM, A_ROWS_PER_PASS);
// The block copies a tile of B in passes over whole filters. A thread copies 8 elements in each pass.
constexpr int B_THREADS_PER_ROW = BK / 8;
constexpr int B_ROWS_PER_PASS = THREADS / B_THREADS_PER_ROW;
constexpr int B_PASSES = ceil_div(BN, B_ROWS_PER_PASS);

// Whether the tiles divide each dimension exactly, so that its bounds need no test.
constexpr bool WHOLE_ROWS = GEMM_M % BM == 0;
constexpr bool WHOLE_FILTERS = FILTERS % BN == 0;
constexpr bool WHOLE_K = GEMM_K == SPLIT_K * K_TILES * BK;

// After the main loop, the accumulators are staged in shared memory, with this many floats from row to row.
constexpr int STAGING_PITCH = BN + 8;
// The output tile is then stored as VECTORS vectors of V filters. In each round, every thread stores one vector.
constexpr int VECTORS = BM * BN / V;
constexpr int ROUNDS = ceil_div(VECTORS, THREADS);
// A thread loads the epilogue's extra inputs for this many rounds at once, so that the loads overlap.
constexpr int EPILOGUE_BATCH = min(ROUNDS, sizeof(ExtraInputs<V>) <= 64 ? 4 : 1);
// Whether all of a thread's extra inputs fit in so few registers that they can be loaded before the main loop.
constexpr bool PRELOADS_EXTRAS = EPILOGUE_BATCH == ROUNDS && ROUNDS * V <= 16;

typedef unsigned short Half;
typedef ExtraInputs<V> ExtrasBatch[EPILOGUE_BATCH];

// A thread's index, and the position of its block's output tile.
struct Block {
  unsigned thread;
  int first_row;
  int group;
  int first_filter;  // within the group
};

// A thread's lane, and its warp's position within the block's tile.
struct Warp {
  unsigned lane;
  unsigned first_row;
  unsigned first_filter;
  unsigned k_slice;  // from 0 to WK - 1
};

// The calling thread's `Block`. The grid's x counts tiles of rows, y tiles of filters, and z the parts of K.
inline Block this_block() {
  return {
      threadIdx.x,
      int(blockIdx.x * BM),
      int(blockIdx.y / ceil_div(FILTERS, BN)),
      int(blockIdx.y % ceil_div(FILTERS, BN) * BN),
  };
}

// The calling thread's `Warp`.
inline Warp this_warp() {
  const unsigned index = threadIdx.x / 32;
  return {threadIdx.x % 32, index % WM * (BM / WM), index / WM % WN * (BN / WN), WK > 1 ? index / (WM * WN) : 0};
}

// Sets `at` to the coordinates of the vector that this thread stores in `round`.
// Returns whether that vector lies inside the output.
inline bool locate_vector(const Block& block, int round, Coord& at) {
  const int vector = block.thread + round * THREADS;
  const int row = block.first_row + vector / (BN / V);
  const int filter = block.first_filter + vector % (BN / V) * V;
  at = output_coord(row, block.group * FILTERS + filter);
  return (VECTORS % THREADS == 0 || vector < VECTORS)
      && (WHOLE_ROWS || row < GEMM_M)
      && (WHOLE_FILTERS || filter < FILTERS);
}

// Loads the epilogue's extra inputs for EPILOGUE_BATCH rounds from `first_round` on. `at` is scratch space.
inline void load_extras_batch(const Args& args, const Block& block, int first_round, ExtrasBatch& extras, Coord& at) {
  UNROLL for (int round = 0; round < EPILOGUE_BATCH; round++) {
    extras[round] = load_extras<1, V>(args, locate_vector(block, first_round + round, at) ? at : Coord{});
  }
}

// Reads this thread's vector of `round` from the `staged` accumulators, summed over the warps' WK slices of K.
inline Vec<V> sum_k_slices(const float* staged, const Block& block, int round) {
  constexpr int LOAD_WIDTH = min(V, 4);
  const int vector = block.thread + round * THREADS;
  const float* from = staged + vector / (BN / V) * STAGING_PITCH + vector % (BN / V) * V;
  // The compiler may remove an addition to -0, but not one to 0.
  Vec<V> sum = splat<V>(-0.0f);
  UNROLL for (int slice = 0; slice < WK; slice++) {
    UNROLL for (int l = 0; l < V; l += LOAD_WIDTH) {
      Bits<4 * LOAD_WIDTH> bits;
      bits.word = *(const Word<4 * LOAD_WIDTH>::Type*)(from + slice * BM * STAGING_PITCH + l);
      UNROLL for (int j = 0; j < LOAD_WIDTH; j++) sum.v[l + j] += bits.floats[j];
    }
  }
  return sum;
}

// Applies the epilogue to the `staged` accumulators, and stores the block's output tile. `at` is scratch space.
// With split-K, every block writes its partial sums to global memory, and only the last to arrive stores the tile.
// `extras` must hold the first batch of extra inputs, if PRELOADS_EXTRAS or there is no split-K.
inline void store_output_tile(const Args& args, const float* staged, const Block& block, ExtrasBatch& extras,
                              Coord& at) {
  const int output_tile = blockIdx.y * gridDim.x + blockIdx.x;
  float* const partials = (float*)args.pointer[PARTIALS] + output_tile * SPLIT_K * BM * BN + block.thread;
  if (SPLIT_K > 1) {
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      if (!locate_vector(block, round, at)) continue;
      const Vec<V> sum = sum_k_slices(staged, block, round);
      UNROLL for (int l = 0; l < V; l++) partials[(blockIdx.z * V + l) * VECTORS + round * THREADS] = sum.v[l];
    }
    __threadfence();
    __syncthreads();
    // The counter wraps to 0 at the last arrival, ready for the next launch.
    const bool arrived_last =
        block.thread == 0 && atomicInc((unsigned*)args.pointer[ARRIVALS] + output_tile, SPLIT_K - 1) == SPLIT_K - 1;
    if (!__syncthreads_or(arrived_last)) return;
    __threadfence();
  }
  constexpr bool HAS_FIRST_BATCH = PRELOADS_EXTRAS || SPLIT_K == 1;
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    if (round % EPILOGUE_BATCH == 0 && (round > 0 || !HAS_FIRST_BATCH)) {
      load_extras_batch(args, block, round, extras, at);
    }
    if (!locate_vector(block, round, at)) continue;
    Vec<V> sum = SPLIT_K > 1 ? splat<V>(-0.0f) : sum_k_slices(staged, block, round);
    UNROLL for (int part = 0; part < (SPLIT_K > 1 ? SPLIT_K : 0); part++) {
      UNROLL for (int l = 0; l < V; l++) {
        sum.v[l] += load_bypassing_l1(partials + (part * V + l) * VECTORS + round * THREADS);
      }
    }
    store_result<1, V>(args, at, sum, extras[round % EPILOGUE_BATCH]);
  }
}
