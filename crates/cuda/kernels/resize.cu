// The `produce` of a Resize, for map.cu: bilinear, or nearest-neighbour by a whole factor.
//
// Generated constants, beside the window's:
//   REPEAT             whether each input pixel is only repeated
//   SCALE_Y, SHIFT_Y   otherwise, the output row y is sampled at the input row y * SCALE_Y + SHIFT_Y
//   SCALE_X, SHIFT_X   and the output column x at the input column x * SCALE_X + SHIFT_X

// Computes N adjacent channels of one output pixel.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) {
  const auto pixel = [&](int y, int x) { return X::load<1, N>(args, Coord{{at.i[0], at.i[1], y, x}}); };
  if (REPEAT) return pixel(at.i[2] / ceil_div(OH, IH), at.i[3] / ceil_div(OW, IW));

  const float y = fminf(fmaxf(at.i[2] * SCALE_Y + SHIFT_Y, 0.0f), IH - 1);
  const float x = fminf(fmaxf(at.i[3] * SCALE_X + SHIFT_X, 0.0f), IW - 1);
  const int top = (int)y;
  const int left = (int)x;
  const int bottom = min(top + 1, IH - 1);
  const int right = min(left + 1, IW - 1);
  const Vec<N> top_left = pixel(top, left);
  const Vec<N> top_right = pixel(top, right);
  const Vec<N> bottom_left = pixel(bottom, left);
  const Vec<N> bottom_right = pixel(bottom, right);
  Vec<N> result;
  UNROLL for (int l = 0; l < N; l++) {
    const float above = top_left.v[l] + (top_right.v[l] - top_left.v[l]) * (x - left);
    const float below = bottom_left.v[l] + (bottom_right.v[l] - bottom_left.v[l]) * (x - left);
    result.v[l] = above + (below - above) * (y - top);
  }
  return result;
}
