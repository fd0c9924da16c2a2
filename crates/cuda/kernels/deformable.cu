// The `produce` of deformable attention's sampling, for map.cu. It follows bilinear.cu.
//
// Each query's result is a weighted sum of bilinear samples from several feature maps, the levels.
// The axes are head, channel, query and sampling point.
//
// Generated declarations:
//   Weights            the attention weights, with the points of all levels along the last axis
//   EACH_LEVEL(call)   a macro that invokes `call` for each level, with the first six parameters of `add_level`

// Adds the weighted samples of one level to `acc`. The level has POINTS points, whose weights start at FIRST_POINT.
template <typename Picture, typename Grid, int HEIGHT, int WIDTH, int FIRST_POINT, int POINTS, int N>
inline void add_level(const Args& args, Coord at, Vec<N>& acc) {
  UNROLL_BY(4) for (int point = 0; point < POINTS; point++) {
    at.i[3] = FIRST_POINT + point;
    const Vec<N> weight = Weights::load<1, N>(args, at);
    at.i[3] = point;
    const Vec<N> sampled = sample<Picture, Grid, HEIGHT, WIDTH, N>(args, at);
    UNROLL for (int l = 0; l < N; l++) acc.v[l] += weight.v[l] * sampled.v[l];
  }
}

// Computes N adjacent channels of one query's result.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) {
  Vec<N> acc = splat<N>(0.0f);
#define ADD_LEVEL(...) add_level<__VA_ARGS__>(args, at, acc);
  EACH_LEVEL(ADD_LEVEL)
  return acc;
}
