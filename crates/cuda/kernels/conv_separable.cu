// A depthwise convolution and the 1x1 one after it. If EXPANDS, another 1x1 convolution comes first,
// which makes a whole inverted residual. No tensor between the layers leaves shared memory.
// It follows depthwise.cu in the namespace `depthwise`, and pointwise.cu in `expand` and `project`.
//
// A block has all channels of DOWN by ACROSS depthwise tiles. It expands the TH by TW pixels under those
// tiles, and keeps them from the byte WIDE on, with PITCH bytes from one pixel to the next.

constexpr int HEIGHT = DOWN * depthwise::ROWS;
constexpr int WIDTH = ACROSS * depthwise::COLUMNS;
constexpr int BLOCKS_DOWN = ceil_div(depthwise::OH, HEIGHT);
constexpr int BLOCKS_ACROSS = ceil_div(depthwise::OW, WIDTH);

inline void expand_pixels(const Args& args, char* shared, const At& corner) {
  const auto locate = [&](unsigned pixel) { return expand::Place{At{{corner.i[0], 0, int(corner.i[2] + pixel / TW), int(corner.i[3] + pixel % TW)}}, true}; };
  expand::copy_pixels(args, shared, locate);
  expand::Operands operands;
  expand::start(args, 0, operands);
  await_copies<0>();
  __syncthreads();
  expand::convolve_into<PITCH>(args, shared, shared + WIDE, operands, locate);
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  const int image = depthwise::BATCH > 1 ? blockIdx.x / (BLOCKS_DOWN * BLOCKS_ACROSS) : 0;
  const int top = blockIdx.x / BLOCKS_ACROSS % BLOCKS_DOWN * HEIGHT;
  const int left = blockIdx.x % BLOCKS_ACROSS * WIDTH;
  const int wide_top = moved_inside(top * depthwise::SH - depthwise::TOP, TH, depthwise::IH);
  const int wide_left = moved_inside(left * depthwise::SW - depthwise::LEFT, TW, depthwise::IW);
  project::prefetch(args, 0);
  if (EXPANDS) expand_pixels(args, shared, At{{image, 0, wide_top, wide_left}});

  // The depthwise layer's results take the place of the block's input.
  project::pad_pixels(shared);
  constexpr unsigned LANES = project::DEPTH / depthwise::V;
  _Pragma("unroll 1") for (unsigned item = threadIdx.x; item < DOWN * ACROSS * LANES; item += THREADS) {
    const int channel = item % LANES * depthwise::V;
    const int row = depthwise::tile_top(item / LANES / ACROSS);
    const int column = depthwise::tile_left(item / LANES % ACROSS);
    const At first = {{image, channel, top + row, left + column}};
    if (first.i[2] >= depthwise::OH || first.i[3] >= depthwise::OW) continue;
    const int y = first.i[2] * depthwise::SH - depthwise::TOP;
    const int x = first.i[3] * depthwise::SW - depthwise::LEFT;
    const char* expanded = shared + WIDE + ((y - wide_top) * TW + x - wide_left) * PITCH + 2 * channel;
    const char* stored = depthwise::corner_of(args, first);
    const auto load = [&](int down, int across, bool inside) {
      return EXPANDS ? depthwise::read_shared(expanded + (down * TW + across) * PITCH, inside) : depthwise::read_input(stored, down, across, inside);
    };
    char* const results = shared + (row * WIDTH + column) * project::PITCH + 2 * channel;
    depthwise::convolve_tile(args, first, load, [&](int down, int across, const depthwise::Channels& sums, const depthwise::Sides<depthwise::V>& sides) {
      store_shared(results + (down * WIDTH + across) * project::PITCH, depthwise::results_as_halves(sums, sides));
    });
  }

  project::Operands operands;
  project::start(args, 0, operands);
  __syncthreads();
  project::convolve(args, shared, 0, operands, [&](unsigned pixel) { return project::in_rectangle<WIDTH>(At{{image, 0, top, left}}, pixel); });
}
