// The `fill` of conv_rows.cu for an input that comes from a step with a `produce`: a gather, resize or pooling.
//
// That step is in the namespace `source`, with these generated declarations:
//   locate(pixel)   the coordinates of a pixel's first channel
//   AXIS, V         the axis of the channels, and how many of them one call of `produce` computes

// Computes the block's pixels, from `first_pixel` on, into `pixels` in shared memory.
inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  // An item is one vector of channels of one pixel.
  constexpr unsigned VECTORS = first::CHANNELS / source::V;
  constexpr unsigned ITEMS = first::PIXELS * VECTORS;
  first::zero_padding_channels(pixels);
  // Spare threads repeat the last item. With no branch around them, the loads of several rounds overlap.
  UNROLL_BY(4) for (unsigned round = 0; round < ceil_div(ITEMS, THREADS); round++) {
    const unsigned index = round * THREADS + threadIdx.x;
    const unsigned item = min(index, ITEMS - 1);
    Coord at = source::locate(min(first_pixel + item / VECTORS, TOTAL_PIXELS - 1));
    at.i[source::AXIS] = item % VECTORS * source::V;
    const HalfVec<source::V> values = source::apply_epilogue_fp16(
        source::produce<source::V>(args, at), source::load_extras<source::AXIS, source::V>(args, at));
    if (index < ITEMS) store_shared(pixels + item / VECTORS * first::PIXEL_PITCH + 2 * at.i[source::AXIS], values);
  }
}
