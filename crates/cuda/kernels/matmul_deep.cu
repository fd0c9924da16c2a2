// A thin product with few results and many terms, such as one step of a recurrent layer: it only streams Y.
// LANES threads share each V results, and neighbouring threads read neighbouring columns.

KERNEL {
  constexpr int RESULTS = THREADS / LANES;
  const int lane = threadIdx.x / RESULTS, item = blockIdx.x * RESULTS + threadIdx.x % RESULTS;
  const At at = locate(min(item, ITEMS - 1));
  const Sides<V> sides = fetch<RANK - 1, V>(args, at);
  Vec<V> sums = splat<V>(0.0f);
  At left = at, right = at;
  _Pragma("unroll 8") for (int k = lane; k < DEPTH; k += LANES) {
    left.i[RANK - 1] = right.i[RANK - 2] = k;
    const float a = X::get(args, left);
    const Vec<V> b = Y::load<RANK - 1, V>(args, right);
    UNROLL for (int l = 0; l < V; l++) sums.v[l] += a * b.v[l];
  }
  sums = combine_lanes<RESULTS>(sums, lane, [](float a, float b) { return a + b; });
  if (lane == 0 && item < ITEMS) finish<RANK - 1, V>(args, at, sums, sides);
}
