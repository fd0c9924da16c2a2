// The `produce` of a direct convolution, for map.cu.
// It uses no shared memory, and suits depthwise layers and others with little reuse.
//
// Generated declarations, beside the window's:
//   CHANNELS, FILTERS   the input channels and the output channels of one group
//   CHUNK               the adjacent input channels that one load takes
//   Weights             a tensor of [tap][input channel][output channel]

// Computes N adjacent output channels of one pixel.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) {
  constexpr bool DEPTHWISE = CHANNELS == 1 && FILTERS == 1;
  const int first_channel = at.i[1] / FILTERS * CHANNELS;
  Vec<N> acc = splat<N>(0.0f);
  UNROLL_BY(UNROLLED_TAPS) for (int tap = 0; tap < KH * KW; tap++) {
    Coord from = {{at.i[0], first_channel, at.i[2] * SH - TOP + tap / KW * DH, at.i[3] * SW - LEFT + tap % KW * DW}};
    const bool inside = within(from.i[2], IH) && within(from.i[3], IW);
    if (DEPTHWISE) {
      const Vec<N> x = inside ? X::load<1, N>(args, from) : splat<N>(0.0f);
      const Vec<N> w = Weights::load<2, N>(args, Coord{{tap, 0, at.i[1]}});
      UNROLL for (int l = 0; l < N; l++) acc.v[l] += x.v[l] * w.v[l];
      continue;
    }
    UNROLL_BY(2) for (int channel = 0; channel < CHANNELS; channel += CHUNK) {
      from.i[1] = first_channel + channel;
      const Vec<CHUNK> x = inside ? X::load<1, CHUNK>(args, from) : splat<CHUNK>(0.0f);
      UNROLL for (int c = 0; c < CHUNK; c++) {
        const Vec<N> w = Weights::load<2, N>(args, Coord{{tap, channel + c, at.i[1]}});
        UNROLL for (int l = 0; l < N; l++) acc.v[l] += x.v[c] * w.v[l];
      }
    }
  }
  return acc;
}
