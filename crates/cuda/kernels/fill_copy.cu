// The `fill` of conv_rows.cu for a layer whose input is in global memory.

// Starts copying the block's pixels, from `first_pixel` on, to `pixels` in shared memory.
inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  first::copy_pixels(args, pixels, [&](int pixel) { return first::locate_in_run<TOTAL_PIXELS>(first_pixel, pixel); });
}
