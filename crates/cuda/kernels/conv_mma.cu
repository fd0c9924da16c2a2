// An implicit-GEMM convolution with `mma.sync` (sm_80 and later): fp16 NHWC input, fp32 accumulators.
// It follows conv_blocks.cu, which lists its constants.
//
// If `Accumulator` is `int`, each fp16 element of X and Weights holds two INT8 numbers. Only `mma` treats them
// differently.

// In most layers, the window origins of consecutive GEMM rows are a constant ORIGIN_STRIDE elements apart.
// One address then serves all of a thread's rows.
constexpr int ORIGIN_STRIDE = SW * X::stride(3);
constexpr bool LINEAR_ORIGINS = BATCH == 1 && 1LL * SH * X::stride(2) == 1LL * OW * ORIGIN_STRIDE;

// The offset in a stage's buffer of element `k` of a row.
// An XOR swizzle permutes each row's groups of 8 elements, so that `ldmatrix` has no bank conflicts.
// Padding the rows would avoid them too, but slows the asynchronous copies.
inline unsigned swizzle(unsigned row, unsigned k) {
  return row * BK + (k ^ row / ceil_div(64, BK) % min(BK / 8, 8) * 8);
}

// The buffer in shared memory that holds the K tile `tile`: BM rows of A, and then BN rows of B.
inline Half* stage_of(char* shared, unsigned tile) { return (Half*)shared + tile % STAGES * (BM + BN) * BK; }

// The window origins of the rows of A that a thread copies.
struct Origins {
  WindowOrigin of_pass[A_PASSES];
  int linear_offset;  // with LINEAR_ORIGINS, the offset in X of the first pass's origin
};

// A warp's A and B fragments for one MMA step of 16 along K.
struct Fragments {
  unsigned a[TM][4];
  unsigned b[TN][4];  // each is two B fragments of 8 filters
};

// A warp's accumulator fragments, of 16 rows by 8 filters each.
typedef Accumulator Accumulators[TM][2 * TN][4];

// Computes the window origins of the rows of A that this thread copies.
inline void find_origins(const Block& block, Origins& origins) {
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    origins.of_pass[pass] =
        WindowOrigin::of(block.first_row + block.thread / A_THREADS_PER_ROW + pass * A_ROWS_PER_PASS, block.group);
  }
  origins.linear_offset = X::offset(Coord{{0, block.group * CHANNELS, -TOP, -LEFT}})
                        + (block.first_row + block.thread / A_THREADS_PER_ROW) * ORIGIN_STRIDE;
}

// Starts the asynchronous copies of the K tile `tile` to shared memory. Elements outside the matrices become zeros.
// The copies are divided into `parts` equal parts, and this call starts only the part number `part`.
inline void load_tile(const Args& args, char* shared, const Block& block, const Origins& origins, int tile, int part,
                      int parts) {
  const unsigned thread = block.thread;
  const int first_k = ((SPLIT_K > 1 ? blockIdx.z : 0) * K_TILES + tile) * BK;
  UNROLL for (int pass = 0; pass < B_PASSES; pass++) {
    const int filter = thread / B_THREADS_PER_ROW + pass * B_ROWS_PER_PASS;
    const int k = thread % B_THREADS_PER_ROW * 8;
    if (pass * parts / B_PASSES != part) continue;
    if (BN % B_ROWS_PER_PASS != 0 && filter >= BN) continue;
    const bool valid = (WHOLE_FILTERS || block.first_filter + filter < FILTERS)
                    && (WHOLE_K || first_k + k < WEIGHT_PITCH);
    const unsigned first_pass_filter = block.group * FILTERS + block.first_filter + thread / B_THREADS_PER_ROW;
    const char* from = Weights::address(args, first_pass_filter * WEIGHT_PITCH + first_k + k);
    copy_async<16>(stage_of(shared, tile) + swizzle(BM + filter, k),
                   from + 2LL * pass * B_ROWS_PER_PASS * WEIGHT_PITCH, valid);
  }
  const int k = thread % A_THREADS_PER_ROW * CHUNK;
  // If every K tile lies within one tap, all threads compute the same `KOffset`, and add their own channel to it.
  const int extra_channels = CHANNELS % BK == 0 ? k : 0;
  const KOffset k_offset = KOffset::of(first_k + k - extra_channels);
  constexpr bool ALWAYS_INSIDE = WHOLE_ROWS && WHOLE_K && !PADDED;
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    const int row = thread / A_THREADS_PER_ROW + pass * A_ROWS_PER_PASS;
    if (pass * parts / A_PASSES != part) continue;
    if (BM % A_ROWS_PER_PASS != 0 && row >= BM) continue;
    const bool valid = ALWAYS_INSIDE || k_offset.is_inside(origins.of_pass[pass]);
    const int origin = LINEAR_ORIGINS ? origins.linear_offset : origins.of_pass[pass].offset;
    const int offset = origin + k_offset.offset + extra_channels * X::stride(1);
    const char* from = X::address(args, offset) + (LINEAR_ORIGINS ? 2LL * pass * A_ROWS_PER_PASS * ORIGIN_STRIDE : 0);
    Half* to = stage_of(shared, tile) + swizzle(row, k);
    // `cp.async` moves at least 4 bytes, so a single channel goes through a register.
    if (CHUNK == 1) *to = valid ? __ldg((const Half*)from) : 0;
    else copy_async<CHUNK == 1 ? 4 : 2 * CHUNK>(to, from, valid);
  }
}

// Loads the warp's fragments for one MMA step of the K tile `tile` from shared memory.
inline void load_fragments(char* shared, const Warp& warp, int tile, int step, Fragments& to) {
  const unsigned lane = warp.lane;
  const unsigned k = (step * WK + warp.k_slice) * 16;
  const Half* a = stage_of(shared, tile) + swizzle(warp.first_row + lane % 16, k + lane / 16 * 8);
  const Half* b =
      stage_of(shared, tile) + swizzle(BM + warp.first_filter + lane % 8 + lane / 16 * 8, k + lane / 8 % 2 * 8);
  UNROLL for (int n = 0; n < TN; n++) ldmatrix(to.b[n], b + n * 16 * BK);
  UNROLL for (int m = 0; m < TM; m++) ldmatrix(to.a[m], a + m * 16 * BK);
}

// Adds the product of every A fragment with every B fragment to the accumulators.
inline void multiply_fragments(Accumulators& acc, const Fragments& fragments) {
  UNROLL for (int m = 0; m < TM; m++) {
    UNROLL for (int i = 0; i < 2 * TN; i++) {
      // In serpentine order, each MMA has one operand in common with the one before.
      const int n = m % 2 ? 2 * TN - 1 - i : i;
      mma(acc[m][n], fragments.a[m], fragments.b[n / 2][n % 2 * 2], fragments.b[n / 2][n % 2 * 2 + 1]);
    }
  }
}

// One iteration of the main loop: waits for the K tile `tile`, and multiplies it.
//
// The MMAs run one step behind the fragment loads, so `pending` holds the fragments that are not yet multiplied.
// If `loads_ahead`, the copies of a later tile are spread among the steps. Both keep the tensor cores busy.
// `loads_ahead` must be a constant at each call, because a branch would keep the copies and the MMAs apart.
inline void multiply_tile(const Args& args, char* shared, const Block& block, const Origins& origins, const Warp& warp,
                          int tile, bool loads_ahead, Accumulators& acc, Fragments& pending) {
  await_copies<STAGES - 2>();
  __syncthreads();
  UNROLL for (int step = 0; step < K_STEPS; step++) {
    Fragments next;
    load_fragments(shared, warp, tile, step, next);
    if (loads_ahead) load_tile(args, shared, block, origins, tile + STAGES - 1, step, K_STEPS);
    if (K_TILES > 1 || step > 0) multiply_fragments(acc, pending);
    pending = next;
  }
  commit_copies();
}

// Writes the warp's accumulators to shared memory, from where each thread can read adjacent filters as a vector.
inline void stage_accumulators(float* staged, const Warp& warp, const Accumulators& acc) {
  UNROLL for (int m = 0; m < 2 * TM; m++) {
    UNROLL for (int n = 0; n < 2 * TN; n++) {
      const unsigned row = warp.k_slice * BM + warp.first_row + m * 8 + warp.lane / 4;
      float* to = staged + row * STAGING_PITCH + warp.first_filter + n * 8 + warp.lane % 4 * 2;
      *(float2*)to = float2{float(acc[m / 2][n][m % 2 * 2]), float(acc[m / 2][n][m % 2 * 2 + 1])};
    }
  }
}

KERNEL {
  SHARED_BYTES(shared);
  const Block block = this_block();
  Origins origins;
  find_origins(block, origins);
  UNROLL for (int tile = 0; tile < STAGES - 1; tile++) {
    if (tile < K_TILES) load_tile(args, shared, block, origins, tile, 0, 1);
    commit_copies();
  }
  ExtrasBatch extras;
  Coord at;
  if (PRELOADS_EXTRAS) load_extras_batch(args, block, 0, extras, at);

  const Warp warp = this_warp();
  Accumulators acc = {};
  Fragments pending = {};
  // During the last tiles there is nothing left to load.
  constexpr int LAST_TILES = min(K_TILES, STAGES - 1);
  NO_UNROLL for (int tile = 0; tile < K_TILES - LAST_TILES; tile++) {
    multiply_tile(args, shared, block, origins, warp, tile, true, acc, pending);
  }
  NO_UNROLL for (int tile = K_TILES - LAST_TILES; tile < K_TILES; tile++) {
    multiply_tile(args, shared, block, origins, warp, tile, false, acc, pending);
  }
  multiply_fragments(acc, pending);

  __syncthreads();
  stage_accumulators((float*)shared, warp, acc);
  if (!PRELOADS_EXTRAS && SPLIT_K == 1) load_extras_batch(args, block, 0, extras, at);
  __syncthreads();
  store_output_tile(args, (const float*)shared, block, extras, at);
}
