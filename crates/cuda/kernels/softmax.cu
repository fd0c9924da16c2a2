// The softmax of each line. It follows parts.cu.

KERNEL {
  const Share share = this_share();
  Vec<LINES> peak = splat<LINES>(-infinity()), total = splat<LINES>(0.0f);
  _Pragma("unroll 4") for (int part = share.lane; part < PARTS; part += LANES) {
    const Vec<V> x = X::load<AXIS, V>(args, share.at(part));
    UNROLL for (int l = 0; l < V; l++) peak.v[l % LINES] = larger(peak.v[l % LINES], x.v[l]);
  }
  peak = combine_lanes<APART>(peak, share.lane, [](float a, float b) { return larger(a, b); });
  _Pragma("unroll 4") for (int part = share.lane; part < PARTS; part += LANES) {
    const Vec<V> x = X::load<AXIS, V>(args, share.at(part));
    UNROLL for (int l = 0; l < V; l++) total.v[l % LINES] += exponential(x.v[l] - peak.v[l % LINES]);
  }
  total = combine_lanes<APART>(total, share.lane, [](float a, float b) { return a + b; });
  UNROLL for (int l = 0; l < LINES; l++) total.v[l] = 1.0f / total.v[l];
  share.store(args, [&](float x, int line) { return exponential(x - peak.v[line]) * total.v[line]; });
}
