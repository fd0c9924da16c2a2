// The maximum or the mean of a window. Vectors run along the channels.

template <int N> inline Vec<N> produce(const Args& args, const At& at) {
  Vec<N> result = splat<N>(MAXIMUM ? -infinity() : 0.0f);
  _Pragma("unroll UNROLLED_TAPS") for (int tap = 0; tap < KH * KW; tap++) {
    At from = {{at.i[0], at.i[1], at.i[2] * SH - TOP + tap / KW, at.i[3] * SW - LEFT + tap % KW}};
    const bool inside = within(from.i[2], IH) && within(from.i[3], IW);
    // In place of padding, a maximum takes the nearest pixel, which is in the window too. No load needs a branch then.
    if (MAXIMUM) {
      from.i[2] = from.i[2] < 0 ? 0 : min(from.i[2], IH - 1);
      from.i[3] = from.i[3] < 0 ? 0 : min(from.i[3], IW - 1);
    }
    const Vec<N> x = X::read<1, N>(X::address(args, X::offset(from)), MAXIMUM || inside);
    UNROLL for (int l = 0; l < N; l++) {
      result.v[l] = MAXIMUM ? larger(result.v[l], x.v[l]) : result.v[l] + x.v[l] * (1.0f / (KH * KW));
    }
  }
  return result;
}
