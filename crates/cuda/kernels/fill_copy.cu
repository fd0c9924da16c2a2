// The `fill` of conv_rows.cu for a layer whose input lies in memory.

inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  first::copy_pixels(args, pixels, [&](int pixel) { return first::in_run<TOTAL>(first_pixel, pixel); });
}
