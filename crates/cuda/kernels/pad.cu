// The `produce` of a Pad with a constant, for map.cu.
//
// Generated declarations:
//   unpad(at)   turns the output coordinates `at` into the input's, and returns whether they lie inside the input
//   FILL        the value of the padding

// The N output elements along AXIS from `at` on. If N is more than 1, AXIS has no padding.
template <int N> inline Vec<N> produce(const Args& args, Coord at) {
  return unpad(at) ? X::load<AXIS, N>(args, at) : splat<N>(FILL);
}
