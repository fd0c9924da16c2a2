// The second of two kernels for a squeeze-and-excitation's gate: the hidden activation and the second layer.
// It follows team.cu, and has the namespaces and constants that gate_whole.cu lists.
//
// Every block adds up the partial sums that gate_squeeze.cu stored, and applies the hidden layer's epilogue.
// Then each team computes one output of the second layer.
//
// Further generated constants:
//   PARTIALS   the slot of the partial sums, which are [image][part][hidden unit]
//   PARTS      the partial sums of each hidden unit

KERNEL {
  constexpr int TEAMS = THREADS / TEAM_SIZE;
  constexpr int BLOCKS_PER_IMAGE = ceil_div(GATES, TEAMS);
  // Each thread multiplies this many vectors of 8 weights.
  constexpr int VECTORS = ceil_div(WEIGHT_PITCH / 8, TEAM_SIZE);
  const int image = blockIdx.x / BLOCKS_PER_IMAGE;
  const int member = threadIdx.x % TEAM_SIZE;
  const int output = blockIdx.x % BLOCKS_PER_IMAGE * TEAMS + threadIdx.x / TEAM_SIZE;
  const Coord at = {{image, min(output, GATES - 1)}};

  // The weights are loaded first, so that their loads overlap those of the partial sums.
  Bits<16> weights[VECTORS];
  UNROLL for (int i = 0; i < VECTORS; i++) {
    const int vector = min(member + i * TEAM_SIZE, WEIGHT_PITCH / 8 - 1);
    weights[i].word = __ldg((const uint4*)args.pointer[gate::WEIGHTS] + at.i[1] * (WEIGHT_PITCH / 8) + vector);
  }
  const gate::ExtraInputs<1> extras = gate::load_extras<1, 1>(args, at);

  // The hidden layer's results, padded with zeros.
  __shared__ __align__(16) float units[8 * VECTORS * TEAM_SIZE];
  for (int unit = threadIdx.x; unit < 8 * VECTORS * TEAM_SIZE; unit += THREADS) {
    Vec<1> sum = {{0.0f}};
    if (unit < HIDDEN) {
      const hidden::ExtraInputs<1> hidden_extras = hidden::load_extras<1, 1>(args, Coord{{image, unit}});
      const float* partials = (const float*)args.pointer[PARTIALS] + image * PARTS * HIDDEN + unit;
      UNROLL for (int part = 0; part < PARTS; part++) sum.v[0] += __ldg(partials + part * HIDDEN);
      sum = hidden::apply_epilogue(sum, hidden_extras);
    }
    units[unit] = sum.v[0];
  }
  __syncthreads();

  Vec<1> acc = {{0.0f}};
  UNROLL for (int i = 0; i < VECTORS; i++) {
    UNROLL for (int l = 0; l < 8; l++) acc.v[0] += units[8 * (member + i * TEAM_SIZE) + l] * weights[i].half(l);
  }
  acc = team_reduce<1>(acc, member, [](float a, float b) { return a + b; });
  if (member == 0 && output < GATES) gate::store_result<1, 1>(args, at, acc, extras);
}
