// Reduction within a team: the threads of a block that compute one result together.
// A team may be smaller or larger than a warp. A thread's index within its team is called `member`.
//
// Generated constants:
//   TEAM_SIZE   the threads of a team, a power of two

// Reduces each element of `value` over a team with `combine`, and returns the result to every member.
// The `threadIdx.x` of consecutive members differ by STRIDE. The whole block must call this.
template <int STRIDE, int N, typename Combine> inline Vec<N> team_reduce(Vec<N> value, int member, Combine combine) {
  if (TEAM_SIZE == 1) return value;
  // The members that are in one warp reduce with shuffles.
  constexpr int MEMBERS_PER_WARP = STRIDE < 32 ? min(TEAM_SIZE, 32 / STRIDE) : 1;
  UNROLL for (int distance = 1; distance < MEMBERS_PER_WARP; distance *= 2) {
    UNROLL for (int l = 0; l < N; l++) {
      value.v[l] = combine(value.v[l], __shfl_xor_sync(ALL_LANES, value.v[l], distance * STRIDE));
    }
  }
  if (MEMBERS_PER_WARP == TEAM_SIZE) return value;

  // The warps' results are then reduced through shared memory.
  __shared__ float partial[N][THREADS];
  __syncthreads();
  UNROLL for (int l = 0; l < N; l++) partial[l][threadIdx.x] = value.v[l];
  __syncthreads();
  const int first_thread = threadIdx.x - member * STRIDE;
  UNROLL for (int l = 0; l < N; l++) {
    value.v[l] = partial[l][first_thread];
    UNROLL for (int other = MEMBERS_PER_WARP; other < TEAM_SIZE; other += MEMBERS_PER_WARP) {
      value.v[l] = combine(value.v[l], partial[l][first_thread + other * STRIDE]);
    }
  }
  return value;
}
