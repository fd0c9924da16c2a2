// A dense convolution and the 1x1 one after it. A block has all filters of the first for its patch,
// so the tensor between them never leaves shared memory.
// It follows patch.cu in the namespace `dense`, and pointwise.cu in the namespace `last`.

extern "C" __global__ void __launch_bounds__(THREADS, dense::RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  const dense::Block block = dense::this_block(args);
  const dense::Warp warp = dense::this_warp();
  dense::Sums sums;
  dense::multiply_patch(args, shared, block, warp, sums, dense::NoPrologue());
  last::prefetch(args, 0);
  const bool has_results = dense::join_slices(shared, warp, sums);
  // The results take the place of the patch.
  __syncthreads();
  last::pad_pixels(shared);
  if (has_results) {
    dense::each_result(args, block, warp, sums, [&](const At& at, int pixel, const Vec<dense::STORED>& values, const dense::Sides<dense::STORED>& sides, bool exists) {
      const Pairs<dense::STORED> results = dense::apply_as_halves(values, sides);
      if (exists) store_shared(shared + pixel * last::PITCH + 2 * at.i[1], results);
    });
  }
  last::Operands operands;
  last::start(args, 0, operands);
  __syncthreads();
  last::convolve(args, shared, 0, operands, [&](unsigned pixel) { return last::in_rectangle<dense::TW>(At{{block.image, 0, block.top, block.left}}, pixel); });
}
