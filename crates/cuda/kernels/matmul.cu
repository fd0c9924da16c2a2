// The `produce` of a MatMul of X and Y in which one dimension is too short for tiles, for map.cu.
// A product with constant weights is a `Linear` instead, and runs as a convolution.
//
// Generated constants:
//   RANK     the tensors' number of axes, of which the last two hold the matrices
//   GEMM_K   the columns of X, and the rows of Y

// Computes N adjacent results of one row.
template <int N> inline Vec<N> produce(const Args& args, const Coord& at) {
  Vec<N> acc = splat<N>(0.0f);
  Coord a_at = at;
  Coord b_at = at;
  UNROLL_BY(4) for (int k = 0; k < GEMM_K; k++) {
    a_at.i[RANK - 1] = k;
    b_at.i[RANK - 2] = k;
    const float a = X::get(args, a_at);
    const Vec<N> b = Y::load<RANK - 1, N>(args, b_at);
    UNROLL for (int l = 0; l < N; l++) acc.v[l] += a * b.v[l];
  }
  return acc;
}
