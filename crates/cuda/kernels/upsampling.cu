// A bilinear Resize to more rows than the input has.
//
// A thread computes one vector in each of several consecutive output rows. Those rows lie between the same few input
// rows, so each input row is loaded and interpolated horizontally only once.
//
// Generated constants, beside those that resize.cu lists:
//   AXIS, V           the axis along which a vector lies, either channels (1) or columns (3), and its length
//   ROWS_PER_THREAD   the output rows of a thread. The row that `locate` gives counts in these
//   ITEMS             the threads that have work

// Interpolates N channels of the input's `row` horizontally, at the output's `column`.
// `at` gives the image and the first channel.
template <int N> inline Vec<N> interpolate_row(const Args& args, const Coord& at, int row, int column) {
  const float x = fminf(fmaxf(column * SCALE_X + SHIFT_X, 0.0f), IW - 1);
  const int left = (int)x;
  const Vec<N> a = X::load<1, N>(args, Coord{{at.i[0], at.i[1], min(row, IH - 1), left}});
  const Vec<N> b = X::load<1, N>(args, Coord{{at.i[0], at.i[1], min(row, IH - 1), min(left + 1, IW - 1)}});
  Vec<N> result;
  UNROLL for (int l = 0; l < N; l++) result.v[l] = a.v[l] + (b.v[l] - a.v[l]) * (x - left);
  return result;
}

KERNEL {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= ITEMS) return;
  Coord at = locate(index);
  const int first_row = at.i[2] * ROWS_PER_THREAD;
  // The thread's vector, interpolated horizontally from the input's `row`.
  const auto input_row = [&](int row) {
    if (AXIS == 1) return interpolate_row<V>(args, at, row, at.i[3]);
    Vec<V> result;
    UNROLL for (int l = 0; l < V; l++) result.v[l] = interpolate_row<1>(args, at, row, at.i[3] + l).v[0];
    return result;
  };
  // The y in the input at which the output's `row` is sampled.
  const auto input_y = [](int row) { return fminf(fmaxf(row * SCALE_Y + SHIFT_Y, 0.0f), IH - 1); };

  int top = (int)input_y(first_row);
  Vec<V> above = input_row(top);
  Vec<V> below = input_row(top + 1);
  UNROLL for (int row = 0; row < ROWS_PER_THREAD; row++) {
    at.i[2] = min(first_row + row, OH - 1);
    const ExtraInputs<V> extras = load_extras<AXIS, V>(args, at);
    const float y = input_y(at.i[2]);
    if (row > 0 && (int)y > top) {
      top++;
      above = below;
      below = input_row(top + 1);
    }
    Vec<V> values;
    UNROLL for (int l = 0; l < V; l++) values.v[l] = above.v[l] + (below.v[l] - above.v[l]) * (y - top);
    store_result<AXIS, V>(args, at, values, extras, OH % ROWS_PER_THREAD == 0 || first_row + row < OH);
  }
}
