// The first kernel of a group norm or instance norm. It follows long_norm.cu, which lists its constants.
// Each block stores the moments of every group over its own rows.

KERNEL {
  // A team has one entry for each group that its column has a part of.
  constexpr int ENTRIES = COLUMNS * GROUPS_PER_VECTOR;
  __shared__ Moments entries[TEAM_SIZE][ENTRIES];
  const ThreadRows rows;
  const Vec<V> shifts = rows.shifts(args);
  Moments moments[GROUPS_PER_VECTOR] = {};
  UNROLL_BY(4) for (int row = rows.first_row; row < rows.end_row; row += TEAM_SIZE) {
    const Vec<V> x = X::load<AXIS, V>(args, locate_vector(rows.column, row));
    UNROLL for (int l = 0; l < V; l++) {
      const float shifted = x.v[l] - shifts.v[l];
      moments[l % GROUPS_PER_VECTOR].add({shifted, shifted * shifted});
    }
  }
  UNROLL for (int l = 0; l < GROUPS_PER_VECTOR; l++) {
    if (rows.member < TEAM_SIZE) entries[rows.member][rows.column * GROUPS_PER_VECTOR + l] = moments[l];
  }
  __syncthreads();

  // Each entry is summed over the team's members, and then each group over its columns.
  for (int entry = threadIdx.x; entry < ENTRIES; entry += THREADS) {
    Moments total = {};
    UNROLL_BY(8) for (int member = 0; member < TEAM_SIZE; member++) total.add(entries[member][entry]);
    entries[0][entry] = total;
  }
  __syncthreads();
  for (int group = threadIdx.x; group < GROUPS; group += THREADS) {
    Moments total = {};
    UNROLL_BY(8) for (int column = 0; column < COLUMNS_PER_GROUP; column++) {
      total.add(entries[0][group * COLUMNS_PER_GROUP + column]);
    }
    ((Moments*)args.pointer[PARTIALS])[blockIdx.x * GROUPS + group] = total;
  }
}
