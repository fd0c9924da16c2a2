// The softmax of each line. It follows parts.cu.

KERNEL {
  const Share share = this_share(args);
  Vec<LINES> peak = splat<LINES>(-infinity()), total = splat<LINES>(0.0f);
  share.each(args, [&](float x, int line) { peak.v[line] = larger(peak.v[line], x); });
  peak = combine_lanes<APART>(peak, share.lane, [](float a, float b) { return larger(a, b); });
  share.each(args, [&](float x, int line) { total.v[line] += exponential(x - peak.v[line]); });
  total = combine_lanes<APART>(total, share.lane, [](float a, float b) { return a + b; });
  UNROLL for (int l = 0; l < LINES; l++) total.v[l] = 1.0f / total.v[l];
  share.store(args, [&](float x, int line) { return exponential(x - peak.v[line]) * total.v[line]; });
}
