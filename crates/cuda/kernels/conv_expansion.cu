// A convolution and the depthwise one after it, whose wide tensor in between never leaves shared memory.
// It follows patch.cu in the namespace `dense`, and depthwise.cu in the namespace `depthwise`.
//
// A block has some channels of DOWN by ACROSS depthwise tiles. It first computes the dense layer's results
// under those tiles, and keeps them as fp16, with PITCH bytes from one pixel to the next.

constexpr int CHANNELS = 16 * dense::TN * dense::WN;
constexpr int HEIGHT = DOWN * depthwise::ROWS, WIDTH = ACROSS * depthwise::COLUMNS;
constexpr int BLOCKS_DOWN = ceil_div(depthwise::OH, HEIGHT), BLOCKS_ACROSS = ceil_div(depthwise::OW, WIDTH);

extern "C" __global__ void __launch_bounds__(THREADS, dense::RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  const unsigned column = blockIdx.x % dense::COLUMNS;
  const unsigned place = blockIdx.x / dense::COLUMNS;
  const int image = dense::BATCH > 1 ? place / (BLOCKS_DOWN * BLOCKS_ACROSS) : 0;
  const int top = place / BLOCKS_ACROSS % BLOCKS_DOWN * HEIGHT;
  const int left = place % BLOCKS_ACROSS * WIDTH;
  const int first_channel = column * CHANNELS;

  const dense::Block block = dense::block_at(args, column, image, moved_inside(top * depthwise::SH - depthwise::TOP, dense::TH, dense::OH),
                                             moved_inside(left * depthwise::SW - depthwise::LEFT, dense::TW, dense::OW));
  const dense::Warp warp = dense::this_warp();
  dense::Sums sums;
  dense::multiply_patch(args, shared, block, warp, sums, dense::NoPrologue());
  // The results take the place of the patch.
  __syncthreads();
  dense::each_result(args, block, warp, sums, [&](const At& at, int pixel, const Vec<dense::STORED>& values, const dense::Sides<dense::STORED>& sides, bool) {
    store_shared(shared + pixel * PITCH + 2 * (at.i[1] - first_channel), dense::apply_as_halves(values, sides));
  });
  __syncthreads();

  constexpr unsigned LANES = CHANNELS / depthwise::V;
  _Pragma("unroll 1") for (unsigned item = threadIdx.x; item < DOWN * ACROSS * LANES; item += THREADS) {
    const unsigned tile = item / LANES;
    const int channel = item % LANES * depthwise::V;
    const At first = {{image, first_channel + channel, top + depthwise::tile_top(tile / ACROSS), left + depthwise::tile_left(tile % ACROSS)}};
    if (first.i[1] >= dense::FILTERS || first.i[2] >= depthwise::OH || first.i[3] >= depthwise::OW) continue;
    const int y = first.i[2] * depthwise::SH - depthwise::TOP - block.top;
    const int x = first.i[3] * depthwise::SW - depthwise::LEFT - block.left;
    const char* corner = shared + (y * dense::TW + x) * PITCH + 2 * channel;
    depthwise::store_tile(args, first, [&](int down, int across, bool inside) {
      return depthwise::read_shared(corner + (down * dense::TW + across) * PITCH, inside);
    });
  }
}
