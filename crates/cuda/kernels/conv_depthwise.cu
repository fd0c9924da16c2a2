// A depthwise convolution in which each thread computes one tile of results. It follows depthwise.cu.
//
// Consecutive threads cover a group of channels first, and then go on to the next tile.
// So a block's tiles are adjacent, and the input pixels that they share are found in the L1 cache.
//
// Generated constants:
//   CHANNELS, GROUP_CHANNELS    the channels of the layer, and of one such group
//   TILES_DOWN, TILES_ACROSS    the tiles that cover the output's height, and its width
//   RESIDENT_BLOCKS             the blocks that must fit on a multiprocessor

KERNEL_WITH_OCCUPANCY(RESIDENT_BLOCKS) {
  constexpr unsigned VECTORS_PER_GROUP = GROUP_CHANNELS / V;
  constexpr unsigned GROUPS = CHANNELS / GROUP_CHANNELS;
  constexpr int TILES = TILES_DOWN * TILES_ACROSS;
  const unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= BATCH * GROUPS * TILES * VECTORS_PER_GROUP) return;
  const unsigned tile = index / VECTORS_PER_GROUP % TILES;
  const unsigned image_and_group = index / (VECTORS_PER_GROUP * TILES);
  const int image = BATCH > 1 ? image_and_group / GROUPS : 0;
  const int channel = image_and_group % GROUPS * GROUP_CHANNELS + index % VECTORS_PER_GROUP * V;
  const Coord first = {{image, channel, tile_top(tile / TILES_ACROSS), tile_left(tile % TILES_ACROSS)}};
  const char* origin = window_origin(args, first);
  convolve_and_store_tile(args, first, [&](int dy, int dx, bool inside) { return read_input(origin, dy, dx, inside); });
}
