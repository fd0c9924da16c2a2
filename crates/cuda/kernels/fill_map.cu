// The `fill` of conv_rows.cu for a step that has a `produce`, such as a gather, a resize or a pooling.
// That step is in the namespace `source`, where `locate` finds a pixel and the channels lie along AXIS.

inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  constexpr unsigned PIECES = first::DEPTH / source::V;
  constexpr unsigned ITEMS = first::PIXELS * PIECES;
  first::pad_pixels(pixels);
  // Idle threads repeat the last item, so that no branch keeps the loads of several rounds apart.
  _Pragma("unroll 4") for (unsigned round = 0; round < ceil_div(ITEMS, THREADS); round++) {
    const unsigned wanted = round * THREADS + threadIdx.x;
    const unsigned item = min(wanted, ITEMS - 1);
    At at = source::locate(min(first_pixel + item / PIECES, TOTAL - 1));
    at.i[source::AXIS] = item % PIECES * source::V;
    const Pairs<source::V> values = source::apply_as_halves(source::produce<source::V>(args, at), source::fetch<source::AXIS, source::V>(args, at));
    if (wanted < ITEMS) store_shared(pixels + item / PIECES * first::PITCH + 2 * at.i[source::AXIS], values);
  }
}
