// A depthwise convolution in which each thread has a tile of results. It follows depthwise.cu.
//
// Threads count through a group of GROUP channels first, and then through the DOWN by ACROSS tiles.
// So a block's tiles are neighbours, and find the pixels that they share in the multiprocessor's cache.

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(const Args args) {
  constexpr unsigned LANES = GROUP / V, GROUPS = CHANNELS / GROUP;
  const unsigned index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= BATCH * GROUPS * DOWN * ACROSS * LANES) return;
  const unsigned tile = index / LANES % (DOWN * ACROSS);
  const unsigned plane = index / (LANES * DOWN * ACROSS);
  const int image = BATCH > 1 ? plane / GROUPS : 0;
  const int channel = plane % GROUPS * GROUP + index % LANES * V;
  const At first = {{image, channel, tile_top(tile / ACROSS), tile_left(tile % ACROSS)}};
  const char* corner = corner_of(args, first);
  store_tile(args, first, [&](int down, int across, bool inside) { return read_input(corner, down, across, inside); });
}
