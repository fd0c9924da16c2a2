// A convolution with no shared memory, for depthwise layers and others with little to reuse.
// Weights are [tap][input channel][output channel]; vectors run along the output channels.

template <int N> inline Vec<N> produce(const Args& args, const At& at) {
  constexpr bool DEPTHWISE = DEPTH == 1 && FILTERS == 1;
  const int first = at.i[1] / FILTERS * DEPTH;
  Vec<N> sums = splat<N>(0.0f);
  _Pragma("unroll UNROLLED_TAPS") for (int tap = 0; tap < KH * KW; tap++) {
    At from = {{at.i[0], first, at.i[2] * SH - TOP + tap / KW * DH, at.i[3] * SW - LEFT + tap % KW * DW}};
    const bool inside = within(from.i[2], IH) && within(from.i[3], IW);
    if (DEPTHWISE) {
      const Vec<N> x = inside ? X::load<1, N>(args, from) : splat<N>(0.0f);
      const Vec<N> w = Weights::load<2, N>(args, At{{tap, 0, at.i[1]}});
      UNROLL for (int l = 0; l < N; l++) sums.v[l] += x.v[l] * w.v[l];
      continue;
    }
    _Pragma("unroll 2") for (int channel = 0; channel < DEPTH; channel += CHUNK) {
      from.i[1] = first + channel;
      const Vec<CHUNK> x = inside ? X::load<1, CHUNK>(args, from) : splat<CHUNK>(0.0f);
      UNROLL for (int c = 0; c < CHUNK; c++) {
        const Vec<N> w = Weights::load<2, N>(args, At{{tap, channel + c, at.i[1]}});
        UNROLL for (int l = 0; l < N; l++) sums.v[l] += x.v[c] * w.v[l];
      }
    }
  }
  return sums;
}
