// A layer norm or RMS norm of each line, in fp32. It follows line_slice.cu.
//
// Generated constants:
//   CENTRE, EPSILON   whether the mean is subtracted, and what is added to the variance

KERNEL {
  const LineSlice slice = this_slice(args);
  const auto add = [](float a, float b) { return a + b; };
  Vec<LINES> mean = splat<LINES>(0.0f);
  // This holds the sum of the squared deviations at first, and then the inverse of the standard deviation.
  Vec<LINES> scale = splat<LINES>(0.0f);
  if (CENTRE) {
    slice.for_each_element(args, [&](float x, int line) { mean.v[line] += x; });
    mean = team_reduce<MEMBER_STRIDE>(mean, slice.member, add);
    UNROLL for (int l = 0; l < LINES; l++) mean.v[l] /= LENGTH;
  }
  // The variance has a pass of its own, because E[x^2] - E[x]^2 loses its digits when the mean is large.
  slice.for_each_element(args, [&](float x, int line) { scale.v[line] += (x - mean.v[line]) * (x - mean.v[line]); });
  scale = team_reduce<MEMBER_STRIDE>(scale, slice.member, add);
  UNROLL for (int l = 0; l < LINES; l++) {
    // An overflow must give NaN. Dividing by an infinite deviation would give a plausible 0.
    scale.v[l] = scale.v[l] < infinity() ? 1.0f / sqrtf(scale.v[l] / LENGTH + EPSILON) : not_a_number();
  }
  slice.store(args, [&](float x, int line) { return (x - mean.v[line]) * scale.v[line]; });
}
