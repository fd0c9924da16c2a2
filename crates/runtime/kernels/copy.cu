// The start of an element-wise chain, or a change of layout or precision.

template <int N> inline Vec<N> produce(const Args& args, const At& at) { return X::load<AXIS, N>(args, at); }
