// Adds up the moments that long_norm_sum.cu stored, and normalises this block's run of rows. It follows long_norm.cu.

KERNEL {
  // The rows that a thread reads before it stores any.
  constexpr int AHEAD = 2;
  __shared__ float means[GROUPS], scales[GROUPS];
  const Share share;
  Vec<V> mean = share.origins(args), scale;
  for (int line = threadIdx.x; line < GROUPS; line += THREADS) {
    const Moments* runs = (const Moments*)args.pointer[PARTIALS] + blockIdx.x / RUNS * RUNS * GROUPS + line;
    Moments total = {};
    _Pragma("unroll 16") for (int run = 0; run < RUNS; run++) total.add(runs[run * GROUPS]);
    const float distance = CENTRE ? total.sum / LENGTH : 0.0f;
    const float variance = larger(total.squares / LENGTH - distance * distance, 0.0f);
    means[line] = distance;
    // Dividing by an infinite deviation would give a plausible 0.
    scales[line] = variance < infinity() ? 1.0f / sqrtf(variance + EPSILON) : not_a_number();
  }
  __syncthreads();
  UNROLL for (int l = 0; l < V; l++) {
    const int line = share.column / MEMBERS * LINES + l % LINES;
    mean.v[l] += means[line];
    scale.v[l] = scales[line];
  }
  _Pragma("unroll 1") for (int row = share.first_row; row < share.end_row; row += AHEAD * LANES) {
    At at[AHEAD];
    Vec<V> x[AHEAD];
    Sides<V> sides[AHEAD];
    UNROLL for (int i = 0; i < AHEAD; i++) {
      at[i] = place_of(share.column, min(row + i * LANES, ROWS - 1));
      x[i] = X::load<AXIS, V>(args, at[i]);
      sides[i] = fetch<AXIS, V>(args, at[i]);
    }
    UNROLL for (int i = 0; i < AHEAD; i++) {
      UNROLL for (int l = 0; l < V; l++) x[i].v[l] = (x[i].v[l] - mean.v[l]) * scale.v[l];
      finish<AXIS, V>(args, at[i], x[i], sides[i], row + i * LANES < share.end_row);
    }
  }
}
