// The `produce` of a GridSample, for map.cu. It follows bilinear.cu.
//
// Generated constants:
//   IH, IW   the height and width of the input X. Y is the grid

// Computes N adjacent channels of one output pixel.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) { return sample<X, Y, IH, IW, N>(args, at); }
