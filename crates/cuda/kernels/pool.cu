// The `produce` of a max pooling or an average pooling, for map.cu.
//
// Generated constants, beside the window's:
//   MAXIMUM   whether it takes the window's maximum. Otherwise it takes the mean, with the padding as zeros

// The input coordinates of one tap of the window for the result at `at`. They may lie in the padding.
inline Coord tap_coord(const Coord& at, int tap) {
  return Coord{{at.i[0], at.i[1], at.i[2] * SH - TOP + tap / KW, at.i[3] * SW - LEFT + tap % KW}};
}

// The address of the input pixel that is nearest to `at`.
// That pixel is in the window too, so a max pooling can read it in place of padding, and its loads need no branch.
inline const char* nearest_pixel(const Args& args, Coord at) {
  at.i[2] = at.i[2] < 0 ? 0 : min(at.i[2], IH - 1);
  at.i[3] = at.i[3] < 0 ? 0 : min(at.i[3], IW - 1);
  return X::address(args, X::offset(at));
}

// The window's maximum for N adjacent fp16 channels. It compares in half2, and converts only the result.
template <int N> inline Vec<N> max_pool_half2(const Args& args, const Coord& at) {
  Bits<2 * N> maximum;
  UNROLL for (int i = 0; i < N / 2; i++) maximum.half2s[i] = HALF_MINUS_INFINITY * 0x10001;
  UNROLL_BY(UNROLLED_TAPS) for (int tap = 0; tap < KH * KW; tap++) {
    Bits<2 * N> pixel;
    pixel.word = __ldg((const typename Word<2 * N>::Type*)nearest_pixel(args, tap_coord(at, tap)));
    UNROLL for (int i = 0; i < N / 2; i++) maximum.half2s[i] = max_nan_half2(maximum.half2s[i], pixel.half2s[i]);
  }
  Vec<N> result;
  UNROLL for (int l = 0; l < N; l++) result.v[l] = maximum.half(l);
  return result;
}

// Computes N adjacent channels of one output pixel.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) {
  constexpr bool IS_ONE_FP16_LOAD = X::SIZE == 2 && N > 1 && X::access_width(1, N) == N;
  if (MAXIMUM && HAS_HALF2_MAX && IS_ONE_FP16_LOAD) return max_pool_half2<N>(args, at);
  Vec<N> result = splat<N>(MAXIMUM ? -infinity() : 0.0f);
  UNROLL_BY(UNROLLED_TAPS) for (int tap = 0; tap < KH * KW; tap++) {
    const Coord from = tap_coord(at, tap);
    const bool inside = within(from.i[2], IH) && within(from.i[3], IW);
    const char* address = MAXIMUM ? nearest_pixel(args, from) : X::address(args, X::offset(from));
    const Vec<N> x = X::read<1, N>(address, MAXIMUM || inside);
    UNROLL for (int l = 0; l < N; l++) {
      result.v[l] = MAXIMUM ? max_nan(result.v[l], x.v[l]) : result.v[l] + x.v[l] * (1.0f / (KH * KW));
    }
  }
  return result;
}
