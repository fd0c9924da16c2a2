// A 1x1 convolution of a few pixels, such as a classifier's last layer, whose time goes into reading the weights.
// It follows team.cu. A team computes V adjacent filters of one pixel, and its members split the input channels.
//
// Generated declarations, beside the window's:
//   ITEMS      the vectors of V results in the output
//   CHANNELS   the input channels
//   CHUNK      the adjacent input channels that one load takes
//   Weights    a tensor of [output channel][input channel]

KERNEL {
  const int item = blockIdx.x * (THREADS / TEAM_SIZE) + threadIdx.x / TEAM_SIZE;
  const int member = threadIdx.x % TEAM_SIZE;
  const Coord at = locate(min(item, ITEMS - 1));
  const ExtraInputs<V> extras = load_extras<1, V>(args, at);
  Vec<V> acc = splat<V>(0.0f);
  constexpr int UNROLLED_CHUNKS = 8 / V;
  UNROLL_BY(UNROLLED_CHUNKS) for (int channel = member * CHUNK; channel < CHANNELS; channel += TEAM_SIZE * CHUNK) {
    const Vec<CHUNK> x = X::load<1, CHUNK>(args, Coord{{at.i[0], channel, at.i[2] * SH, at.i[3] * SW}});
    UNROLL for (int l = 0; l < V; l++) {
      const Vec<CHUNK> w = Weights::load<1, CHUNK>(args, Coord{{at.i[1] + l, channel}});
      UNROLL for (int c = 0; c < CHUNK; c++) acc.v[l] += x.v[c] * w.v[c];
    }
  }
  acc = team_reduce<1>(acc, member, [](float a, float b) { return a + b; });
  if (member == 0 && item < ITEMS) store_result<1, V>(args, at, acc, extras);
}
