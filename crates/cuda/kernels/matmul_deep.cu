// A MatMul of X and Y with few results and a long K, such as one step of a recurrent layer. It follows team.cu.
//
// A team computes V adjacent results of one row, and its members split K.
// Consecutive threads belong to consecutive teams, so that their loads of Y coalesce.
//
// Generated constants:
//   RANK     the tensors' number of axes, of which the last two hold the matrices
//   GEMM_K   the columns of X, and the rows of Y
//   ITEMS    the vectors of V results in the output

KERNEL {
  constexpr int TEAMS = THREADS / TEAM_SIZE;
  const int member = threadIdx.x / TEAMS;
  const int item = blockIdx.x * TEAMS + threadIdx.x % TEAMS;
  const Coord at = locate(min(item, ITEMS - 1));
  const ExtraInputs<V> extras = load_extras<RANK - 1, V>(args, at);
  Vec<V> acc = splat<V>(0.0f);
  Coord a_at = at;
  Coord b_at = at;
  UNROLL_BY(8) for (int k = member; k < GEMM_K; k += TEAM_SIZE) {
    a_at.i[RANK - 1] = k;
    b_at.i[RANK - 2] = k;
    const float a = X::get(args, a_at);
    const Vec<V> b = Y::load<RANK - 1, V>(args, b_at);
    UNROLL for (int l = 0; l < V; l++) acc.v[l] += a * b.v[l];
  }
  acc = team_reduce<TEAMS>(acc, member, [](float a, float b) { return a + b; });
  if (member == 0 && item < ITEMS) store_result<RANK - 1, V>(args, at, acc, extras);
}
