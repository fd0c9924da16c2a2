// The `produce` of an ArgMax, for map.cu.
//
// Generated constants:
//   ALONG, LENGTH   the axis that is searched, and its length

// The first index of the maximum along ALONG, or NaN if any element along that axis is NaN.
template <int N> inline Vec<N> produce(const Args& args, Coord at) {
  float maximum = -infinity();
  int best = 0;
  for (at.i[ALONG] = 0; at.i[ALONG] < LENGTH; at.i[ALONG]++) {
    const float x = X::get(args, at);
    if (x > maximum) best = at.i[ALONG];
    maximum = max_nan(maximum, x);
  }
  return splat<N>(maximum != maximum ? maximum : (float)best);
}
