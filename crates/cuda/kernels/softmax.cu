// The softmax of each line, in three passes: the maximum, the sum of exponentials, and the results.
// It follows line_slice.cu, which lists its constants.

KERNEL {
  const LineSlice slice = this_slice(args);
  Vec<LINES> maximum = splat<LINES>(-infinity());
  Vec<LINES> sum = splat<LINES>(0.0f);
  slice.for_each_element(args, [&](float x, int line) { maximum.v[line] = max_nan(maximum.v[line], x); });
  maximum = team_reduce<MEMBER_STRIDE>(maximum, slice.member, [](float a, float b) { return max_nan(a, b); });
  slice.for_each_element(args, [&](float x, int line) { sum.v[line] += fast_exp(x - maximum.v[line]); });
  sum = team_reduce<MEMBER_STRIDE>(sum, slice.member, [](float a, float b) { return a + b; });
  Vec<LINES> inverse;
  UNROLL for (int l = 0; l < LINES; l++) inverse.v[l] = 1.0f / sum.v[l];
  slice.store(args, [&](float x, int line) { return fast_exp(x - maximum.v[line]) * inverse.v[line]; });
}
