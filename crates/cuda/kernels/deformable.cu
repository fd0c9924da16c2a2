// Deformable attention: for each query, a weighted sum of samples from several pictures, the levels.
// It follows bilinear.cu. Axes are head, channel, query and point; vectors run along the channels.
//
// EACH_LEVEL(call) gives `call` the picture, grid, height and width of each level, and the range of its points.

template <typename Picture, typename Grid, int HEIGHT, int WIDTH, int FIRST, int POINTS, int N>
inline void add_level(const Args& args, At at, Vec<N>& sums) {
  _Pragma("unroll 4") for (int point = 0; point < POINTS; point++) {
    at.i[3] = FIRST + point;
    const Vec<N> weight = Weights::load<1, N>(args, at);
    at.i[3] = point;
    const Vec<N> sampled = sample<Picture, Grid, HEIGHT, WIDTH, N>(args, at);
    UNROLL for (int l = 0; l < N; l++) sums.v[l] += weight.v[l] * sampled.v[l];
  }
}

template <int N> inline Vec<N> produce(const Args& args, const At& at) {
  Vec<N> sums = splat<N>(0.0f);
#define ADD_LEVEL(...) add_level<__VA_ARGS__>(args, at, sums);
  EACH_LEVEL(ADD_LEVEL)
  return sums;
}
