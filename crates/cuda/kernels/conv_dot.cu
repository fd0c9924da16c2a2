// A 1x1 convolution of a few pixels, such as a classifier's last layer: it only streams weights.
// LANES threads share the results of V neighbouring filters. Weights are [output channel][input channel].

KERNEL {
  const int item = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
  const At at = locate(min(item, ITEMS - 1));
  const Sides<V> sides = fetch<1, V>(args, at);
  Vec<V> sums = splat<V>(0.0f);
  constexpr int AHEAD = 8 / V;
  _Pragma("unroll AHEAD") for (int channel = lane * CHUNK; channel < DEPTH; channel += LANES * CHUNK) {
    const Vec<CHUNK> x = X::load<1, CHUNK>(args, At{{at.i[0], channel, at.i[2] * SH, at.i[3] * SW}});
    UNROLL for (int l = 0; l < V; l++) {
      const Vec<CHUNK> w = Weights::load<1, CHUNK>(args, At{{at.i[1] + l, channel}});
      UNROLL for (int c = 0; c < CHUNK; c++) sums.v[l] += x.v[c] * w.v[c];
    }
  }
  sums = combine_lanes<1>(sums, lane, [](float a, float b) { return a + b; });
  if (lane == 0 && item < ITEMS) finish<1, V>(args, at, sums, sides);
}
