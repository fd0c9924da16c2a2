// A dense convolution fused with the 1x1 convolution after it.
// It follows patch.cu in the namespace `dense`, and pointwise.cu in the namespace `last`.
//
// A block computes all filters of the dense layer for its pixels, so the tensor between the layers stays in
// shared memory.

KERNEL_WITH_OCCUPANCY(dense::RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  const dense::Block block = dense::this_block(args);
  const dense::Warp warp = dense::this_warp();
  dense::Accumulators acc;
  dense::main_loop(args, shared, block, warp, acc, dense::NoPrologue());
  last::prefetch_first_weights(args, 0);
  const bool has_results = dense::reduce_k_slices(shared, warp, acc);
  // The dense layer's results overwrite its input patch, so every warp must be done with that.
  __syncthreads();
  last::zero_padding_channels(shared);
  if (has_results) {
    const auto store = [&](const Coord& at, int pixel, const dense::Results& values, const dense::Extras& extras,
                           bool exists) {
      const HalfVec<dense::STORE_WIDTH> results = dense::apply_epilogue_fp16(values, extras);
      if (exists) store_shared(shared + pixel * last::PIXEL_PITCH + 2 * at.i[1], results);
    };
    dense::for_each_result(args, block, warp, acc, store);
  }
  last::Preloaded preloaded;
  last::preload(args, 0, preloaded);
  __syncthreads();
  last::convolve(args, shared, 0, preloaded, [&](unsigned pixel) {
    return last::locate_in_rectangle<dense::TW>(Coord{{block.image, 0, block.top, block.left}}, pixel);
  });
}
