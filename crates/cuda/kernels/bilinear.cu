// Bilinear sampling at the points of a grid, as ONNX's GridSample does it with zero padding.
//
// Generated constants:
//   ALIGN_CORNERS   whether -1 and 1 are the centres of the outer pixels, and not their outer edges

// Samples N channels of Picture, which has HEIGHT by WIDTH pixels.
// `at` holds the image, the first channel, and the row and column of the point in Grid.
template <typename Picture, typename Grid, int HEIGHT, int WIDTH, int N>
inline Vec<N> sample(const Args& args, const Coord& at) {
  const float grid_x = Grid::get(args, Coord{{at.i[0], at.i[2], at.i[3], 0}});
  const float x = (grid_x * (WIDTH - ALIGN_CORNERS) + (WIDTH - 1)) * 0.5f;
  const float grid_y = Grid::get(args, Coord{{at.i[0], at.i[2], at.i[3], 1}});
  const float y = (grid_y * (HEIGHT - ALIGN_CORNERS) + (HEIGHT - 1)) * 0.5f;
  const float left = floorf(x);
  const float top = floorf(y);
  Vec<N> acc = splat<N>(0.0f);
  UNROLL for (int tap = 0; tap < 4; tap++) {
    const float row = top + tap / 2;
    const float column = left + tap % 2;
    const float weight = (tap / 2 ? y - top : 1.0f - (y - top)) * (tap % 2 ? x - left : 1.0f - (x - left));
    // The bounds are tested on floats, since a point may be NaN or too large for an int.
    const bool inside = row >= 0.0f && row < HEIGHT && column >= 0.0f && column < WIDTH;
    const Coord from = {{at.i[0], at.i[1], inside ? (int)row : 0, inside ? (int)column : 0}};
    const Vec<N> pixel = Picture::template read<1, N>(Picture::address(args, Picture::offset(from)), inside);
    UNROLL for (int l = 0; l < N; l++) acc.v[l] += weight * pixel.v[l];
  }
  return acc;
}
