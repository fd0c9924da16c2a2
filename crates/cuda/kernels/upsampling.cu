// Bilinear interpolation to more rows than the input has. A thread has RUN rows of V neighbours along AXIS,
// which are channels or columns. Neighbouring rows lie between the same two rows of the input, which are read
// and mixed across only once.

// N channels of one row of the input, mixed across for the result's `column`.
template <int N> inline Vec<N> mix_across(const Args& args, const At& at, int row, int column) {
  const float x = fminf(fmaxf(column * SCALE_X + SHIFT_X, 0.0f), IW - 1);
  const int left = (int)x;
  const Vec<N> a = X::load<1, N>(args, At{{at.i[0], at.i[1], min(row, IH - 1), left}});
  const Vec<N> b = X::load<1, N>(args, At{{at.i[0], at.i[1], min(row, IH - 1), min(left + 1, IW - 1)}});
  Vec<N> mixed;
  UNROLL for (int l = 0; l < N; l++) mixed.v[l] = a.v[l] + (b.v[l] - a.v[l]) * (x - left);
  return mixed;
}

KERNEL {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= ITEMS) return;
  At at = locate(index);
  const int first_row = at.i[2] * RUN;
  const auto input_row = [&](int row) {
    if (AXIS == 1) return mix_across<V>(args, at, row, at.i[3]);
    Vec<V> mixed;
    UNROLL for (int l = 0; l < V; l++) mixed.v[l] = mix_across<1>(args, at, row, at.i[3] + l).v[0];
    return mixed;
  };
  const auto height_of = [](int row) { return fminf(fmaxf(row * SCALE_Y + SHIFT_Y, 0.0f), IH - 1); };

  int top = (int)height_of(first_row);
  Vec<V> above = input_row(top);
  Vec<V> below = input_row(top + 1);
  UNROLL for (int row = 0; row < RUN; row++) {
    at.i[2] = min(first_row + row, OH - 1);
    const Sides<V> sides = fetch<AXIS, V>(args, at);
    const float y = height_of(at.i[2]);
    if (row > 0 && (int)y > top) {
      top++;
      above = below;
      below = input_row(top + 1);
    }
    Vec<V> values;
    UNROLL for (int l = 0; l < V; l++) values.v[l] = above.v[l] + (below.v[l] - above.v[l]) * (y - top);
    finish<AXIS, V>(args, at, values, sides, OH % RUN == 0 || first_row + row < OH);
  }
}
