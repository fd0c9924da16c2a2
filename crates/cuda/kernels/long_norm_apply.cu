// The second kernel of a group norm or instance norm. It follows long_norm.cu, which lists its constants.
// Each block adds up the moments that long_norm_sum.cu stored for its image, and normalises its own rows.

KERNEL {
  // The rows that a thread loads before it stores any, so that the loads overlap.
  constexpr int LOAD_BATCH = 2;
  __shared__ float shifted_means[GROUPS];
  __shared__ float scales[GROUPS];
  const ThreadRows rows;
  Vec<V> mean = rows.shifts(args);
  Vec<V> scale;
  for (int group = threadIdx.x; group < GROUPS; group += THREADS) {
    const Moments* partials =
        (const Moments*)args.pointer[PARTIALS] + blockIdx.x / ROW_SPLITS * ROW_SPLITS * GROUPS + group;
    Moments total = {};
    UNROLL_BY(16) for (int split = 0; split < ROW_SPLITS; split++) total.add(partials[split * GROUPS]);
    const float shifted_mean = CENTRE ? total.sum / LENGTH : 0.0f;
    const float variance = max_nan(total.sum_of_squares / LENGTH - shifted_mean * shifted_mean, 0.0f);
    shifted_means[group] = shifted_mean;
    // An overflow must give NaN. Dividing by an infinite deviation would give a plausible 0.
    scales[group] = variance < infinity() ? 1.0f / sqrtf(variance + EPSILON) : not_a_number();
  }
  __syncthreads();
  UNROLL for (int l = 0; l < V; l++) {
    const int group = rows.column / COLUMNS_PER_GROUP * GROUPS_PER_VECTOR + l % GROUPS_PER_VECTOR;
    mean.v[l] += shifted_means[group];
    scale.v[l] = scales[group];
  }
  NO_UNROLL for (int row = rows.first_row; row < rows.end_row; row += LOAD_BATCH * TEAM_SIZE) {
    Coord at[LOAD_BATCH];
    Vec<V> x[LOAD_BATCH];
    ExtraInputs<V> extras[LOAD_BATCH];
    UNROLL for (int i = 0; i < LOAD_BATCH; i++) {
      at[i] = locate_vector(rows.column, min(row + i * TEAM_SIZE, ROWS - 1));
      x[i] = X::load<AXIS, V>(args, at[i]);
      extras[i] = load_extras<AXIS, V>(args, at[i]);
    }
    UNROLL for (int i = 0; i < LOAD_BATCH; i++) {
      UNROLL for (int l = 0; l < V; l++) x[i].v[l] = (x[i].v[l] - mean.v[l]) * scale.v[l];
      store_result<AXIS, V>(args, at[i], x[i], extras[i], row + i * TEAM_SIZE < rows.end_row);
    }
  }
}
