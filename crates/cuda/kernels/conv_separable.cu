// A depthwise convolution fused with the 1x1 convolution after it, and optionally with the one before it.
// All three make an inverted residual block. The tensors between the layers stay in shared memory.
// It follows depthwise.cu in the namespace `depthwise`, and pointwise.cu in the namespaces `expand` and `project`.
//
// Generated constants:
//   EXPANDS                    whether the 1x1 layer `expand` comes before the depthwise layer
//   TILES_DOWN, TILES_ACROSS   the depthwise tiles of a block, which computes all their channels
//   TH, TW                     the rows and columns of the depthwise layer's input that those tiles read
//   EXPANDED_OFFSET            the offset in shared memory of the results of `expand`, in bytes
//   EXPANDED_PITCH             the bytes from one pixel of those results to the next
//   RESIDENT_BLOCKS            the blocks that must fit on a multiprocessor

// The rows and columns of the output that one block computes.
constexpr int BLOCK_HEIGHT = TILES_DOWN * depthwise::ROWS;
constexpr int BLOCK_WIDTH = TILES_ACROSS * depthwise::COLUMNS;
constexpr int BLOCKS_DOWN = ceil_div(depthwise::OH, BLOCK_HEIGHT);
constexpr int BLOCKS_ACROSS = ceil_div(depthwise::OW, BLOCK_WIDTH);

// Computes the layer `expand` for the TH by TW pixels from `corner` on, into shared memory at EXPANDED_OFFSET.
inline void expand_pixels(const Args& args, char* shared, const Coord& corner) {
  const auto locate = [&](unsigned pixel) {
    const int y = corner.i[2] + pixel / TW;
    const int x = corner.i[3] + pixel % TW;
    return expand::Location{Coord{{corner.i[0], 0, y, x}}, true};
  };
  expand::copy_pixels(args, shared, locate);
  expand::Preloaded preloaded;
  expand::preload(args, 0, preloaded);
  await_copies<0>();
  __syncthreads();
  expand::convolve_to_shared<EXPANDED_PITCH>(args, shared, shared + EXPANDED_OFFSET, preloaded, locate);
  __syncthreads();
}

KERNEL_WITH_OCCUPANCY(RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  const int image = depthwise::BATCH > 1 ? blockIdx.x / (BLOCKS_DOWN * BLOCKS_ACROSS) : 0;
  const int top = blockIdx.x / BLOCKS_ACROSS % BLOCKS_DOWN * BLOCK_HEIGHT;
  const int left = blockIdx.x % BLOCKS_ACROSS * BLOCK_WIDTH;
  const int expanded_top = shift_inside(top * depthwise::SH - depthwise::TOP, TH, depthwise::IH);
  const int expanded_left = shift_inside(left * depthwise::SW - depthwise::LEFT, TW, depthwise::IW);
  project::prefetch_first_weights(args, 0);
  if (EXPANDS) expand_pixels(args, shared, Coord{{image, 0, expanded_top, expanded_left}});

  // The depthwise layer's results go to the start of shared memory, where the input of `expand` was.
  project::zero_padding_channels(shared);
  // An item is one vector of channels of one depthwise tile.
  constexpr unsigned VECTORS = project::CHANNELS / depthwise::V;
  NO_UNROLL for (unsigned item = threadIdx.x; item < TILES_DOWN * TILES_ACROSS * VECTORS; item += THREADS) {
    const int channel = item % VECTORS * depthwise::V;
    const int row = depthwise::tile_top(item / VECTORS / TILES_ACROSS);
    const int column = depthwise::tile_left(item / VECTORS % TILES_ACROSS);
    const Coord first = {{image, channel, top + row, left + column}};
    if (first.i[2] >= depthwise::OH || first.i[3] >= depthwise::OW) continue;
    const int y = first.i[2] * depthwise::SH - depthwise::TOP;
    const int x = first.i[3] * depthwise::SW - depthwise::LEFT;
    const char* shared_origin =
        shared + EXPANDED_OFFSET + ((y - expanded_top) * TW + x - expanded_left) * EXPANDED_PITCH + 2 * channel;
    const char* global_origin = depthwise::window_origin(args, first);
    const auto load = [&](int dy, int dx, bool inside) {
      return EXPANDS ? depthwise::read_shared(shared_origin + (dy * TW + dx) * EXPANDED_PITCH, inside)
                     : depthwise::read_input(global_origin, dy, dx, inside);
    };
    char* const results = shared + (row * BLOCK_WIDTH + column) * project::PIXEL_PITCH + 2 * channel;
    const auto store = [&](int dy, int dx, const depthwise::Channels& acc, const depthwise::Extras& extras) {
      store_shared(results + (dy * BLOCK_WIDTH + dx) * project::PIXEL_PITCH, depthwise::results_as_fp16(acc, extras));
    };
    depthwise::convolve_tile(args, first, load, store);
  }

  project::Preloaded preloaded;
  project::preload(args, 0, preloaded);
  __syncthreads();
  project::convolve(args, shared, 0, preloaded, [&](unsigned pixel) {
    return project::locate_in_rectangle<BLOCK_WIDTH>(Coord{{image, 0, top, left}}, pixel);
  });
}
