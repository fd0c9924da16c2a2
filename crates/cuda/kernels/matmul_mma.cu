// A MatMul of two computed matrices on tensor cores (sm_80 and later), with fp32 accumulators. It follows tiles.cu.
//
// Generated constants:
//   GEMM_K       X is HEIGHT by GEMM_K, and Y is WIDTH by GEMM_K
//   BM, BN       a block computes BM by BN results, and each warp 16 rows of those
//   BK, STAGES   the length of a K tile, and the buffers in shared memory that the tiles stream through

typedef Tile<X, HEIGHT, GEMM_K, BM, BK> ATile;
typedef Tile<Y, WIDTH, GEMM_K, BN, BK> BTile;

KERNEL {
  SHARED_BYTES(shared);
  constexpr int K_TILES = ceil_div(GEMM_K, BK);
  constexpr int BLOCKS_DOWN = ceil_div(HEIGHT, BM);
  constexpr int BLOCKS_ACROSS = ceil_div(WIDTH, BN);
  const Coord matrix = locate(blockIdx.x / (BLOCKS_DOWN * BLOCKS_ACROSS));
  const int first_row = blockIdx.x / BLOCKS_ACROSS % BLOCKS_DOWN * BM;
  const int first_column = blockIdx.x % BLOCKS_ACROSS * BN;
  const int warp_row = threadIdx.x / 32 * 16;
  const auto stage_of = [&](unsigned tile) { return (Half*)shared + tile % STAGES * (ATile::SIZE + BTile::SIZE); };
  const auto load_tile = [&](int tile) {
    ATile::load(args, stage_of(tile), matrix, first_row, tile * BK);
    BTile::load(args, stage_of(tile) + ATile::SIZE, matrix, first_column, tile * BK);
    commit_copies();
  };

  float acc[1][BN / 8][4] = {};
  load_tile(0);
  NO_UNROLL for (int tile = 0; tile < K_TILES; tile++) {
    await_copies<0>();
    __syncthreads();
    if (tile + 1 < K_TILES) load_tile(tile + 1);
    UNROLL for (int k = 0; k < BK; k += 16) {
      unsigned a[1][4];
      ATile::load_fragment<true>(a[0], stage_of(tile), warp_row, k);
      BTile::multiply(acc, a, stage_of(tile) + ATile::SIZE, k);
    }
  }
  store_accumulators(args, matrix, first_row + warp_row, first_column, acc[0]);
}
