// A dense convolution fused with the depthwise convolution after it.
// It follows patch.cu in the namespace `dense`, and depthwise.cu in the namespace `depthwise`.
//
// A block computes some channels of a rectangle of depthwise tiles. It first computes the dense layer's results
// that those tiles read, and keeps them in shared memory as fp16.
//
// Generated constants:
//   TILES_DOWN, TILES_ACROSS   the depthwise tiles of a block
//   EXPANDED_PITCH             the bytes from one pixel of the dense layer's results to the next

// The channels, rows and columns of the output that one block computes.
constexpr int BLOCK_CHANNELS = 16 * dense::TN * dense::WN;
constexpr int BLOCK_HEIGHT = TILES_DOWN * depthwise::ROWS;
constexpr int BLOCK_WIDTH = TILES_ACROSS * depthwise::COLUMNS;
constexpr int BLOCKS_DOWN = ceil_div(depthwise::OH, BLOCK_HEIGHT);
constexpr int BLOCKS_ACROSS = ceil_div(depthwise::OW, BLOCK_WIDTH);

KERNEL_WITH_OCCUPANCY(dense::RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  const unsigned filter_block = blockIdx.x % dense::FILTER_BLOCKS;
  const unsigned rectangle = blockIdx.x / dense::FILTER_BLOCKS;
  const int image = dense::BATCH > 1 ? rectangle / (BLOCKS_DOWN * BLOCKS_ACROSS) : 0;
  const int top = rectangle / BLOCKS_ACROSS % BLOCKS_DOWN * BLOCK_HEIGHT;
  const int left = rectangle % BLOCKS_ACROSS * BLOCK_WIDTH;
  const int first_channel = filter_block * BLOCK_CHANNELS;

  const int dense_top = shift_inside(top * depthwise::SH - depthwise::TOP, dense::TH, dense::OH);
  const int dense_left = shift_inside(left * depthwise::SW - depthwise::LEFT, dense::TW, dense::OW);
  const dense::Block block = dense::block_at(args, filter_block, image, dense_top, dense_left);
  const dense::Warp warp = dense::this_warp();
  dense::Accumulators acc;
  dense::main_loop(args, shared, block, warp, acc, dense::NoPrologue());
  // The dense layer's results overwrite its input patch, so every warp must be done with that.
  __syncthreads();
  const auto store = [&](const Coord& at, int pixel, const dense::Results& values, const dense::Extras& extras, bool) {
    store_shared(shared + pixel * EXPANDED_PITCH + 2 * (at.i[1] - first_channel),
                 dense::apply_epilogue_fp16(values, extras));
  };
  dense::for_each_result(args, block, warp, acc, store);
  __syncthreads();

  // An item is one vector of channels of one depthwise tile.
  constexpr unsigned VECTORS = BLOCK_CHANNELS / depthwise::V;
  NO_UNROLL for (unsigned item = threadIdx.x; item < TILES_DOWN * TILES_ACROSS * VECTORS; item += THREADS) {
    const unsigned tile = item / VECTORS;
    const int channel = item % VECTORS * depthwise::V;
    const Coord first = {{image, first_channel + channel, top + depthwise::tile_top(tile / TILES_ACROSS),
                          left + depthwise::tile_left(tile % TILES_ACROSS)}};
    if (first.i[1] >= dense::FILTERS || first.i[2] >= depthwise::OH || first.i[3] >= depthwise::OW) continue;
    const int y = first.i[2] * depthwise::SH - depthwise::TOP - block.top;
    const int x = first.i[3] * depthwise::SW - depthwise::LEFT - block.left;
    const char* origin = shared + (y * dense::TW + x) * EXPANDED_PITCH + 2 * channel;
    depthwise::convolve_and_store_tile(args, first, [&](int dy, int dx, bool inside) {
      return depthwise::read_shared(origin + (dy * dense::TW + dx) * EXPANDED_PITCH, inside);
    });
  }
}
