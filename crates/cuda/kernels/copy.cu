// The `produce` of a step that has only an epilogue, or only changes the layout or the precision, for map.cu.

// Loads N elements of the input along AXIS.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) { return X::load<AXIS, N>(args, at); }
