// Divides each line by its root mean square, after taking away its mean if CENTRE. All sums are fp32.
// It follows parts.cu.

KERNEL {
  const Share share = this_share(args);
  const auto add = [](float a, float b) { return a + b; };
  Vec<LINES> mean = splat<LINES>(0.0f), scale = splat<LINES>(0.0f);
  if (CENTRE) {
    share.each(args, [&](float x, int line) { mean.v[line] += x; });
    mean = combine_lanes<APART>(mean, share.lane, add);
    UNROLL for (int l = 0; l < LINES; l++) mean.v[l] /= LENGTH;
  }
  // The squares are of the deviations, in a pass of their own: a large mean would drown them otherwise.
  share.each(args, [&](float x, int line) { scale.v[line] += (x - mean.v[line]) * (x - mean.v[line]); });
  scale = combine_lanes<APART>(scale, share.lane, add);
  // Dividing by an infinite deviation would give a plausible 0.
  UNROLL for (int l = 0; l < LINES; l++) scale.v[l] = scale.v[l] < infinity() ? 1.0f / sqrtf(scale.v[l] / LENGTH + EPSILON) : not_a_number();
  share.store(args, [&](float x, int line) { return (x - mean.v[line]) * scale.v[line]; });
}
