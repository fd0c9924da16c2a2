// A reduction along some axes: a sum, mean, product, maximum, minimum or L2 norm. It follows team.cu.
//
// A line is the elements that are reduced to one result. A team takes one item: either one line, or V adjacent lines.
// The item is read as vectors, which the team's members split.
//
// Generated declarations:
//   ITEMS, locate(item)              the number of items, and the coordinates of an item's first element
//   VECTORS, locate_vector(vector)   the vectors of an item, and a vector's coordinates relative to the item's
//   AXIS, V                          the axis along which a vector lies, and its length
//   ALONG_LINE                       whether a vector holds V elements of one line, and not one of each of V lines
//   combine(a, b), IDENTITY          the operator, and the value that the reduction starts from
//   FACTOR                           what the reduced value is multiplied by, which gives a mean
//   L2_NORM                          whether the result is sqrt(FACTOR * reduce(x * x) + EPSILON)

KERNEL {
  constexpr int TEAMS = THREADS / TEAM_SIZE;
  // The distance in `threadIdx.x` between a team's members, chosen so that consecutive threads read adjacent vectors.
  constexpr int MEMBER_STRIDE = ALONG_LINE ? 1 : TEAMS;
  constexpr int LINES = ALONG_LINE ? 1 : V;
  const int member = threadIdx.x / MEMBER_STRIDE % TEAM_SIZE;
  const int item = blockIdx.x * TEAMS + (ALONG_LINE ? threadIdx.x / TEAM_SIZE : threadIdx.x % TEAMS);
  const Coord at = locate(min(item, ITEMS - 1));
  const ExtraInputs<LINES> extras = load_extras<AXIS, LINES>(args, at);
  Vec<LINES> acc = splat<LINES>(IDENTITY);
  UNROLL_BY(8) for (int vector = member; vector < VECTORS; vector += TEAM_SIZE) {
    Coord from = locate_vector(vector);
    UNROLL for (int axis = 0; axis < 8; axis++) from.i[axis] += at.i[axis];
    const Vec<V> x = X::load<AXIS, V>(args, from);
    UNROLL for (int l = 0; l < V; l++) acc.v[l % LINES] = combine(acc.v[l % LINES], L2_NORM ? x.v[l] * x.v[l] : x.v[l]);
  }
  acc = team_reduce<MEMBER_STRIDE>(acc, member, [](float a, float b) { return combine(a, b); });
  UNROLL for (int l = 0; l < LINES; l++) acc.v[l] = L2_NORM ? sqrtf(acc.v[l] * FACTOR + EPSILON) : acc.v[l] * FACTOR;
  if (member == 0 && item < ITEMS) store_result<AXIS, LINES>(args, at, acc, extras);
}
