// LANES threads share each LINES results, whose terms are in PARTS vectors that `locate_part` finds.
// With LANES_FIRST a vector holds V terms of one result; otherwise one term each of V results.
// With ROOT, the terms are squared, and the result is the root of their sum and EPSILON.

KERNEL {
  constexpr int RESULTS = THREADS / LANES, APART = LANES_FIRST ? 1 : RESULTS, LINES = LANES_FIRST ? 1 : V;
  const int lane = threadIdx.x / APART % LANES;
  const int item = blockIdx.x * RESULTS + (LANES_FIRST ? threadIdx.x / LANES : threadIdx.x % RESULTS);
  const At at = locate(min(item, ITEMS - 1));
  const Sides<LINES> sides = fetch<AXIS, LINES>(args, at);
  Vec<LINES> total = splat<LINES>(START);
  _Pragma("unroll 8") for (int part = lane; part < PARTS; part += LANES) {
    At from = locate_part(part);
    UNROLL for (int axis = 0; axis < 8; axis++) from.i[axis] += at.i[axis];
    const Vec<V> x = X::load<AXIS, V>(args, from);
    UNROLL for (int l = 0; l < V; l++) total.v[l % LINES] = combine(total.v[l % LINES], ROOT ? x.v[l] * x.v[l] : x.v[l]);
  }
  total = combine_lanes<APART>(total, lane, [](float a, float b) { return combine(a, b); });
  UNROLL for (int l = 0; l < LINES; l++) total.v[l] = ROOT ? sqrtf(total.v[l] * FACTOR + EPSILON) : total.v[l] * FACTOR;
  if (lane == 0 && item < ITEMS) finish<AXIS, LINES>(args, at, total, sides);
}
