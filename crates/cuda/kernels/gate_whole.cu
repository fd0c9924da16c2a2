// A whole squeeze-and-excitation's gate, with a block for each image. It suits batches, and small gates.
// It follows the three steps in the namespaces `pool`, `hidden` and `gate`, and lanes.cu.
//
// A thread sums 8 channels, and LANES threads share their pixels. The first layer's weights are
// [hidden unit][channel]. Those of the second are [result][hidden unit], with rows of PITCH.

constexpr int WIDE = THREADS / LANES;

// Calls `store(row, sum)` with the product of each of ROWS rows of `weights` and the TERMS numbers of `input`.
template <int ROWS, int TERMS, typename Store> inline void multiply_rows(const void* weights, const float* input, Store store) {
  constexpr int SHARING = TERMS >= 256 ? 16 : TERMS >= 64 ? 4 : 1;
  _Pragma("unroll 2") for (int first_row = 0; first_row < ROWS; first_row += THREADS / SHARING) {
    const int row = first_row + threadIdx.x / SHARING;
    float sum = 0.0f;
    _Pragma("unroll 8") for (int term = threadIdx.x % SHARING * 8; term < TERMS; term += SHARING * 8) {
      Bits<16> bits;
      bits.word = __ldg((const uint4*)weights + (min(row, ROWS - 1) * TERMS + term) / 8);
      UNROLL for (int l = 0; l < 8; l++) sum += input[term + l] * bits.half(l);
    }
    UNROLL for (int step = 1; step < SHARING; step *= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    if (row < ROWS && threadIdx.x % SHARING == 0) store(row, splat<1>(sum));
  }
}

KERNEL {
  __shared__ __align__(16) float means[CHANNELS];
  __shared__ __align__(16) float units[PITCH];
  const int image = blockIdx.x;
  const int lane = threadIdx.x / WIDE;
  const int channel = threadIdx.x % WIDE * 8;

  Vec<8> sums = splat<8>(0.0f);
  _Pragma("unroll 8") for (unsigned first = 0; first < HEIGHT * WIDTH; first += LANES) {
    const unsigned pixel = first + lane;
    const At at = {{image, channel, int(pixel / WIDTH), int(pixel % WIDTH)}};
    const Vec<8> x = pool::X::read<1, 8>(pool::X::address(args, pool::X::offset(at)), pixel < HEIGHT * WIDTH && channel < CHANNELS);
    UNROLL for (int l = 0; l < 8; l++) sums.v[l] += x.v[l];
  }
  sums = combine_lanes<WIDE>(sums, lane, [](float a, float b) { return a + b; });
  UNROLL for (int l = 0; l < 8; l++) {
    if (lane == 0 && channel < CHANNELS) means[channel + l] = sums.v[l] * (1.0f / (HEIGHT * WIDTH));
  }
  if (threadIdx.x < PITCH - HIDDEN) units[HIDDEN + threadIdx.x] = 0.0f;
  __syncthreads();

  multiply_rows<HIDDEN, CHANNELS>(args.pointer[hidden::WEIGHTS], means, [&](int unit, const Vec<1>& sum) {
    units[unit] = hidden::apply(sum, hidden::fetch<1, 1>(args, At{{image, unit}})).v[0];
  });
  __syncthreads();
  multiply_rows<GATES, PITCH>(args.pointer[gate::WEIGHTS], units, [&](int result, const Vec<1>& sum) {
    const At at = {{image, result}};
    gate::finish<1, 1>(args, at, sum, gate::fetch<1, 1>(args, at));
  });
}
