// The `produce` of a Gather or GatherElements whose indices are computed, for map.cu. The indices are floats in Y.
//
// Generated constants:
//   ALONG, LENGTH       the axis that is indexed, and its length in the input
//   INDEX_PER_ELEMENT   whether Y has an index for each output element, and not for each position along that axis

// Loads the N input elements along AXIS that the output has at `at`.
// A negative index counts from the end. One that is out of range, or NaN, reads nothing and gives NaN.
template <int N> inline Vec<N> produce(const Args& args, Coord at) {
  Coord index_at = at;
  if (!INDEX_PER_ELEMENT) index_at = Coord{{at.i[ALONG]}};
  const float index = Y::get(args, index_at);
  if (!(index >= -LENGTH && index < LENGTH)) return splat<N>(not_a_number());
  const int position = (int)index;
  at.i[ALONG] = position < 0 ? position + LENGTH : position;
  return X::load<AXIS, N>(args, at);
}
