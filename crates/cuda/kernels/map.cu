// The kernel for any step whose results are independent of each other. Each thread computes one vector of them.
// It follows a file that defines `produce<N>(args, at)`, which computes N results along AXIS from `at` on.
//
// Generated constants:
//   ITEMS        the vectors in the output
//   AXIS, V      the axis along which a vector lies, and its length
//   VECTORISED   whether `produce` can compute a whole vector along AXIS. If not, it is called for each element

KERNEL {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= ITEMS) return;
  const Coord at = locate(index);
  const ExtraInputs<V> extras = load_extras<AXIS, V>(args, at);
  constexpr int PER_CALL = VECTORISED ? V : 1;
  Vec<V> values;
  UNROLL for (int first = 0; first < V; first += PER_CALL) {
    Coord part_at = at;
    part_at.i[AXIS] += first;
    const Vec<PER_CALL> part = produce<PER_CALL>(args, part_at);
    UNROLL for (int l = 0; l < PER_CALL; l++) values.v[first + l] = part.v[l];
  }
  store_result<AXIS, V>(args, at, values, extras);
}
