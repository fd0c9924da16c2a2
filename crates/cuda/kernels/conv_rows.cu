// One or two 1x1 convolutions of a run of consecutive pixels, which a block keeps in shared memory.
// It follows pointwise.cu in the namespaces `first` and `last`. With one layer, `last` is an alias of `first`.
//
// It also follows fill_copy.cu, fill_map.cu or fill_norm.cu. Their `fill` puts the first layer's input into
// shared memory.
//
// Generated constants:
//   LAYERS            1 or 2. With 2, one block computes all filters of its pixels
//   TOTAL_PIXELS      the pixels of all images
//   RESIDENT_BLOCKS   the blocks that must fit on a multiprocessor

KERNEL_WITH_OCCUPANCY(RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  const unsigned filter_block = blockIdx.x % last::FILTER_BLOCKS;
  const unsigned first_pixel = blockIdx.x / last::FILTER_BLOCKS * first::PIXELS;
  first::prefetch_first_weights(args, filter_block);
  if (LAYERS > 1) last::prefetch_first_weights(args, filter_block);
  fill(args, shared, first_pixel);

  char* const last_input = shared + (LAYERS > 1 ? first::INPUT_BYTES : 0);
  if (LAYERS > 1) {
    first::Preloaded preloaded;
    first::preload(args, 0, preloaded);
    last::zero_padding_channels(last_input);
    await_copies<0>();
    __syncthreads();
    first::convolve_to_shared<last::PIXEL_PITCH>(args, shared, last_input, preloaded, [&](int pixel) {
      return first::locate_in_run<TOTAL_PIXELS>(first_pixel, pixel);
    });
  }
  last::Preloaded preloaded;
  last::preload(args, filter_block, preloaded);
  await_copies<0>();
  __syncthreads();
  last::convolve(args, last_input, filter_block, preloaded, [&](int pixel) {
    return last::locate_in_run<TOTAL_PIXELS>(first_pixel, pixel);
  });
}
