// N channels of a picture with zeros around it, sampled bilinearly at one point of a grid.
// The picture has HEIGHT by WIDTH pixels. With CORNERS, -1 and 1 are the centres of its outer pixels.

template <typename Picture, typename Grid, int HEIGHT, int WIDTH, int N> inline Vec<N> sample(const Args& args, const At& at) {
  const float x = (Grid::get(args, At{{at.i[0], at.i[2], at.i[3], 0}}) * (WIDTH - CORNERS) + (WIDTH - 1)) * 0.5f;
  const float y = (Grid::get(args, At{{at.i[0], at.i[2], at.i[3], 1}}) * (HEIGHT - CORNERS) + (HEIGHT - 1)) * 0.5f;
  const float left = floorf(x);
  const float top = floorf(y);
  Vec<N> sums = splat<N>(0.0f);
  UNROLL for (int tap = 0; tap < 4; tap++) {
    const float row = top + tap / 2;
    const float column = left + tap % 2;
    const float weight = (tap / 2 ? y - top : 1.0f - (y - top)) * (tap % 2 ? x - left : 1.0f - (x - left));
    // Tested as floats, since a point may be NaN or beyond any int.
    const bool inside = row >= 0.0f && row < HEIGHT && column >= 0.0f && column < WIDTH;
    const At from = {{at.i[0], at.i[1], inside ? (int)row : 0, inside ? (int)column : 0}};
    const Vec<N> pixel = Picture::template read<1, N>(Picture::address(args, Picture::offset(from)), inside);
    UNROLL for (int l = 0; l < N; l++) sums.v[l] += weight * pixel.v[l];
  }
  return sums;
}
