// The `produce` of a Gather whose indices are constants, for map.cu.
//
// Generated constants:
//   ALONG     the axis that is indexed
//   INDICES   the slot of the indices, an `int` for each position of the output along that axis

// Loads the N input elements along AXIS that the output has at `at`.
template <int N> inline Vec<N> produce(const Args& args, Coord at) {
  at.i[ALONG] = __ldg((const int*)args.pointer[INDICES] + at.i[ALONG]);
  return X::load<AXIS, N>(args, at);
}
