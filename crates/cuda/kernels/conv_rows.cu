// One or two 1x1 convolutions of a run of pixels, which a block keeps in shared memory.
// It follows pointwise.cu in the namespaces `first` and `last`, which are one and the same for a single layer.
// `fill(args, pixels, first_pixel)` brings or computes the first layer's input.
//
// There are TOTAL pixels. With two layers, one block has all filters of its run.

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  const unsigned share = blockIdx.x % last::SHARES;
  const unsigned first_pixel = blockIdx.x / last::SHARES * first::PIXELS;
  first::prefetch(args, share);
  if (LAYERS > 1) last::prefetch(args, share);
  fill(args, shared, first_pixel);

  char* const last_input = shared + (LAYERS > 1 ? first::BYTES : 0);
  if (LAYERS > 1) {
    first::Operands operands;
    first::start(args, 0, operands);
    last::pad_pixels(last_input);
    await_copies<0>();
    __syncthreads();
    first::convolve_into<last::PITCH>(args, shared, last_input, operands, [&](int pixel) { return first::in_run<TOTAL>(first_pixel, pixel); });
  }
  last::Operands operands;
  last::start(args, share, operands);
  await_copies<0>();
  __syncthreads();
  last::convolve(args, last_input, share, operands, [&](int pixel) { return last::in_run<TOTAL>(first_pixel, pixel); });
}
