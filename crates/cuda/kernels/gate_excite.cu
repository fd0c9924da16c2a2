// The second half of a squeeze-and-excitation. It follows what gate_squeeze.cu follows.
//
// Every block adds up the PARTS parts of each hidden sum, and applies the first layer's epilogue. Then LANES
// threads share each result of the second layer. Weights are [result][hidden unit], with rows of PITCH.

KERNEL {
  constexpr int RESULTS = THREADS / LANES, BLOCKS = ceil_div(GATES, RESULTS), PIECES = ceil_div(PITCH / 8, LANES);
  const int image = blockIdx.x / BLOCKS;
  const int lane = threadIdx.x % LANES;
  const int result = blockIdx.x % BLOCKS * RESULTS + threadIdx.x / LANES;
  const At at = {{image, min(result, GATES - 1)}};

  // The weights are on their way while the hidden sums are.
  Bits<16> weights[PIECES];
  UNROLL for (int i = 0; i < PIECES; i++) {
    const int piece = min(lane + i * LANES, PITCH / 8 - 1);
    weights[i].word = __ldg((const uint4*)args.pointer[gate::WEIGHTS] + at.i[1] * (PITCH / 8) + piece);
  }
  const gate::Sides<1> sides = gate::fetch<1, 1>(args, at);

  __shared__ __align__(16) float units[8 * PIECES * LANES];
  for (int unit = threadIdx.x; unit < 8 * PIECES * LANES; unit += THREADS) {
    Vec<1> sum = {{0.0f}};
    if (unit < HIDDEN) {
      const hidden::Sides<1> own = hidden::fetch<1, 1>(args, At{{image, unit}});
      const float* parts = (const float*)args.pointer[PARTIALS] + image * PARTS * HIDDEN + unit;
      UNROLL for (int part = 0; part < PARTS; part++) sum.v[0] += __ldg(parts + part * HIDDEN);
      sum = hidden::apply(sum, own);
    }
    units[unit] = sum.v[0];
  }
  __syncthreads();

  Vec<1> sum = {{0.0f}};
  UNROLL for (int i = 0; i < PIECES; i++) {
    UNROLL for (int l = 0; l < 8; l++) sum.v[0] += units[8 * (lane + i * LANES) + l] * weights[i].half(l);
  }
  sum = combine_lanes<1>(sum, lane, [](float a, float b) { return a + b; });
  if (lane == 0 && result < GATES) gate::finish<1, 1>(args, at, sum, sides);
}
