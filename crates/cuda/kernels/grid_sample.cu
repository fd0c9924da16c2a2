// Samples X, of IH by IW pixels, at the points in Y. It follows bilinear.cu. Vectors run along the channels.

template <int N> inline Vec<N> produce(const Args& args, const At& at) { return sample<X, Y, IH, IW, N>(args, at); }
