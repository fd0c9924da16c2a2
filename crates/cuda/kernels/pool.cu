// The maximum or the mean of a window. Vectors run along the channels.

inline At tap_at(const At& at, int tap) { return At{{at.i[0], at.i[1], at.i[2] * SH - TOP + tap / KW, at.i[3] * SW - LEFT + tap % KW}}; }

// In place of padding, a maximum takes the nearest pixel, which is in the window too. No load needs a branch then.
inline const char* nearest_pixel(const Args& args, At at) {
  at.i[2] = at.i[2] < 0 ? 0 : min(at.i[2], IH - 1);
  at.i[3] = at.i[3] < 0 ? 0 : min(at.i[3], IW - 1);
  return X::address(args, X::offset(at));
}

// The maximum of fp16 numbers that are compared two at once, and never converted.
template <int N> inline Vec<N> maximum_of_pairs(const Args& args, const At& at) {
  Bits<2 * N> peak;
  UNROLL for (int i = 0; i < N / 2; i++) peak.pairs[i] = 0xfc00fc00;
  _Pragma("unroll UNROLLED_TAPS") for (int tap = 0; tap < KH * KW; tap++) {
    Bits<2 * N> pixel;
    pixel.word = __ldg((const typename Word<2 * N>::Type*)nearest_pixel(args, tap_at(at, tap)));
    UNROLL for (int i = 0; i < N / 2; i++) peak.pairs[i] = larger_pair(peak.pairs[i], pixel.pairs[i]);
  }
  Vec<N> result;
  UNROLL for (int l = 0; l < N; l++) result.v[l] = peak.half(l);
  return result;
}

template <int N> inline Vec<N> produce(const Args& args, const At& at) {
  if (MAXIMUM && COMPARES_PAIRS && X::SIZE == 2 && N > 1 && X::width(1, N) == N) return maximum_of_pairs<N>(args, at);
  Vec<N> result = splat<N>(MAXIMUM ? -infinity() : 0.0f);
  _Pragma("unroll UNROLLED_TAPS") for (int tap = 0; tap < KH * KW; tap++) {
    const At from = tap_at(at, tap);
    const bool inside = within(from.i[2], IH) && within(from.i[3], IW);
    const Vec<N> x = X::read<1, N>(MAXIMUM ? nearest_pixel(args, from) : X::address(args, X::offset(from)), MAXIMUM || inside);
    UNROLL for (int l = 0; l < N; l++) {
      result.v[l] = MAXIMUM ? larger(result.v[l], x.v[l]) : result.v[l] + x.v[l] * (1.0f / (KH * KW));
    }
  }
  return result;
}
