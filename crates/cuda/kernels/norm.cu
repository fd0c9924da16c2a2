// Divides each line by its root mean square, after taking away its mean if CENTRE. All sums are fp32.
// It follows parts.cu.

KERNEL {
  const Share share = this_share();
  const auto add = [](float a, float b) { return a + b; };
  Vec<LINES> mean = splat<LINES>(0.0f), scale = splat<LINES>(0.0f);
  if (CENTRE) {
    _Pragma("unroll 4") for (int part = share.lane; part < PARTS; part += LANES) {
      const Vec<V> x = X::load<AXIS, V>(args, share.at(part));
      UNROLL for (int l = 0; l < V; l++) mean.v[l % LINES] += x.v[l];
    }
    mean = combine_lanes<APART>(mean, share.lane, add);
    UNROLL for (int l = 0; l < LINES; l++) mean.v[l] /= LENGTH;
  }
  // The squares are of the deviations, in a pass of their own: a large mean would drown them otherwise.
  _Pragma("unroll 4") for (int part = share.lane; part < PARTS; part += LANES) {
    const Vec<V> x = X::load<AXIS, V>(args, share.at(part));
    UNROLL for (int l = 0; l < V; l++) scale.v[l % LINES] += (x.v[l] - mean.v[l % LINES]) * (x.v[l] - mean.v[l % LINES]);
  }
  scale = combine_lanes<APART>(scale, share.lane, add);
  // Dividing by an infinite deviation would give a plausible 0.
  UNROLL for (int l = 0; l < LINES; l++) scale.v[l] = scale.v[l] < infinity() ? 1.0f / sqrtf(scale.v[l] / LENGTH + EPSILON) : not_a_number();
  share.store(args, [&](float x, int line) { return (x - mean.v[line]) * scale.v[line]; });
}
