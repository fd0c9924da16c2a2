// The product of two computed matrices on tensor cores, with fp32 sums. It follows tiles.cu.
//
// X is HEIGHT by DEPTH, and Y is WIDTH by DEPTH. A block computes BM by BN results, 16 rows in each warp,
// from tiles of BK terms that stream through STAGES buffers.

typedef Tile<X, HEIGHT, DEPTH, BM, BK> LeftTile;
typedef Tile<Y, WIDTH, DEPTH, BN, BK> RightTile;

KERNEL {
  SHARED_BYTES(shared);
  constexpr int TILES = ceil_div(DEPTH, BK), BLOCKS_DOWN = ceil_div(HEIGHT, BM), BLOCKS_ACROSS = ceil_div(WIDTH, BN);
  const At at = locate(blockIdx.x / (BLOCKS_DOWN * BLOCKS_ACROSS));
  const int first_row = blockIdx.x / BLOCKS_ACROSS % BLOCKS_DOWN * BM, first_column = blockIdx.x % BLOCKS_ACROSS * BN;
  const int warp_row = threadIdx.x / 32 * 16;
  const auto stage = [&](unsigned tile) { return (Half*)shared + tile % STAGES * (LeftTile::SIZE + RightTile::SIZE); };
  const auto load = [&](int tile) {
    LeftTile::load(args, stage(tile), at, first_row, tile * BK);
    RightTile::load(args, stage(tile) + LeftTile::SIZE, at, first_column, tile * BK);
    commit_copies();
  };

  float sums[1][BN / 8][4] = {};
  load(0);
  _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
    await_copies<0>();
    __syncthreads();
    if (tile + 1 < TILES) load(tile + 1);
    UNROLL for (int term = 0; term < BK; term += 16) {
      unsigned left[1][4];
      LeftTile::fragment<true>(left[0], stage(tile), warp_row, term);
      RightTile::multiply(sums, left, stage(tile) + LeftTile::SIZE, term);
    }
  }
  store_sums(args, at, first_row + warp_row, first_column, sums[0]);
}
