// An implicit-GEMM convolution with WMMA, for a Xavier (sm_70 and later): fp16 NHWC input, fp32 accumulators.
// It follows conv_blocks.cu, which lists its constants.
//
// A Xavier has no `cp.async`, so the next K tile is loaded into registers while the current one is multiplied.

// The elements from one row of a stage's buffer to the next. The buffer has BM rows of A, and then BN rows of B.
// The padding avoids as many bank conflicts as WMMA's alignment of 32 bytes allows.
constexpr int TILE_PITCH = BK + 16;

// CHUNK adjacent input channels.
typedef Word<2 * CHUNK>::Type Chunk;

// The elements of one K tile that a thread carries from global to shared memory.
struct TileRegisters {
  Chunk a[A_PASSES];
  uint4 b[B_PASSES];
};

// Loads this thread's elements of the K tile `tile` from global memory. Those outside the matrices are zeros.
inline void read_tile(const Args& args, const Block& block, const WindowOrigin (&origins)[A_PASSES], int tile,
                      TileRegisters& registers) {
  const int first_k = ((SPLIT_K > 1 ? blockIdx.z : 0) * K_TILES + tile) * BK;
  const KOffset k_offset = KOffset::of(first_k + block.thread % A_THREADS_PER_ROW * CHUNK);
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    registers.a[pass] = k_offset.is_inside(origins[pass])
                            ? __ldg((const Chunk*)X::address(args, origins[pass].offset + k_offset.offset))
                            : Chunk{};
  }
  UNROLL for (int pass = 0; pass < B_PASSES; pass++) {
    const int filter = block.first_filter + block.thread / B_THREADS_PER_ROW + pass * B_ROWS_PER_PASS;
    const int k = first_k + block.thread % B_THREADS_PER_ROW * 8;
    const uint4* from = (const uint4*)Weights::address(args, (block.group * FILTERS + filter) * WEIGHT_PITCH + k);
    registers.b[pass] = filter < FILTERS && k < WEIGHT_PITCH ? __ldg(from) : uint4{};
  }
}

// Stores this thread's elements of a K tile in a stage's `buffer` in shared memory.
inline void write_tile(Half* buffer, const Block& block, const TileRegisters& registers) {
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    const int row = block.thread / A_THREADS_PER_ROW + pass * A_ROWS_PER_PASS;
    if (BM % A_ROWS_PER_PASS == 0 || row < BM) {
      *(Chunk*)(buffer + row * TILE_PITCH + block.thread % A_THREADS_PER_ROW * CHUNK) = registers.a[pass];
    }
  }
  UNROLL for (int pass = 0; pass < B_PASSES; pass++) {
    const int filter = block.thread / B_THREADS_PER_ROW + pass * B_ROWS_PER_PASS;
    if (BN % B_ROWS_PER_PASS == 0 || filter < BN) {
      *(uint4*)(buffer + (BM + filter) * TILE_PITCH + block.thread % B_THREADS_PER_ROW * 8) = registers.b[pass];
    }
  }
}

// Multiplies the warp's part of the K tile in `buffer`, and adds the products to the warp's accumulator fragments.
inline void multiply_tile(const Half* buffer, const Warp& warp, float (&acc)[TM][TN][8]) {
  UNROLL for (int step = 0; step < K_STEPS; step++) {
    const Half* step_start = buffer + (step * WK + warp.k_slice) * 16;
    unsigned b[TN][8];
    UNROLL for (int n = 0; n < TN; n++) {
      wmma_load_b(b[n], step_start + (BM + warp.first_filter + 16 * n) * TILE_PITCH, TILE_PITCH);
    }
    UNROLL for (int m = 0; m < TM; m++) {
      unsigned a[8];
      wmma_load_a(a, step_start + (warp.first_row + 16 * m) * TILE_PITCH, TILE_PITCH);
      UNROLL for (int n = 0; n < TN; n++) wmma_mma(acc[m][n], a, b[n]);
    }
  }
}

KERNEL {
  SHARED_BYTES(shared);
  const Block block = this_block();
  const Warp warp = this_warp();
  WindowOrigin origins[A_PASSES];
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
    const int row = block.first_row + block.thread / A_THREADS_PER_ROW + pass * A_ROWS_PER_PASS;
    origins[pass] = WindowOrigin::of(row, block.group);
  }

  float acc[TM][TN][8] = {};
  TileRegisters registers;
  read_tile(args, block, origins, 0, registers);
  NO_UNROLL for (int tile = 0; tile < K_TILES; tile++) {
    Half* buffer = (Half*)shared + tile % STAGES * (BM + BN) * TILE_PITCH;
    write_tile(buffer, block, registers);
    __syncthreads();
    if (tile + 1 < K_TILES) read_tile(args, block, origins, tile + 1, registers);
    multiply_tile(buffer, warp, acc);
  }

  __syncthreads();
  float* const staged = (float*)shared + (warp.k_slice * BM + warp.first_row) * STAGING_PITCH + warp.first_filter;
  UNROLL for (int m = 0; m < TM; m++) {
    UNROLL for (int n = 0; n < TN; n++) wmma_store(staged + 16 * (m * STAGING_PITCH + n), STAGING_PITCH, acc[m][n]);
  }
  ExtrasBatch extras;
  Coord at;
  if (PRELOADS_EXTRAS || SPLIT_K == 1) load_extras_batch(args, block, 0, extras, at);
  __syncthreads();
  store_output_tile(args, (const float*)shared, block, extras, at);
}
