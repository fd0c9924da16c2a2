// A squeeze-and-excitation's gate in one kernel: each channel's mean, and then two fully connected layers.
// A block takes one image, which suits batches and small gates. Each team sums 8 channels over all pixels.
// It follows those three steps in the namespaces `pool`, `hidden` and `gate`, and then team.cu.
//
// Generated constants:
//   CHANNELS, HEIGHT, WIDTH   the shape of one image of the input, `pool::X`
//   HIDDEN, GATES             the outputs of the first layer, and of the second
//   hidden::WEIGHTS           the slot of the first layer's fp16 weights, which are [hidden unit][channel]
//   gate::WEIGHTS             the slot of the second layer's, which are [output][WEIGHT_PITCH]
//   WEIGHT_PITCH              HIDDEN, padded with zeros to a multiple of 8

constexpr int TEAMS = THREADS / TEAM_SIZE;

// Multiplies the ROWS by K fp16 matrix `weights` by the vector `input`, and calls `store(row, result)` for each row.
template <int ROWS, int K, typename Store>
inline void multiply_matrix_vector(const void* weights, const float* input, Store store) {
  constexpr int LANES_PER_ROW = K >= 256 ? 16 : K >= 64 ? 4 : 1;
  UNROLL_BY(2) for (int first_row = 0; first_row < ROWS; first_row += THREADS / LANES_PER_ROW) {
    const int row = first_row + threadIdx.x / LANES_PER_ROW;
    float acc = 0.0f;
    UNROLL_BY(8) for (int k = threadIdx.x % LANES_PER_ROW * 8; k < K; k += LANES_PER_ROW * 8) {
      Bits<16> bits;
      bits.word = __ldg((const uint4*)weights + (min(row, ROWS - 1) * K + k) / 8);
      UNROLL for (int l = 0; l < 8; l++) acc += input[k + l] * bits.half(l);
    }
    UNROLL for (int distance = 1; distance < LANES_PER_ROW; distance *= 2) {
      acc += __shfl_xor_sync(ALL_LANES, acc, distance);
    }
    if (row < ROWS && threadIdx.x % LANES_PER_ROW == 0) store(row, splat<1>(acc));
  }
}

KERNEL {
  __shared__ __align__(16) float means[CHANNELS];
  __shared__ __align__(16) float units[WEIGHT_PITCH];
  const int image = blockIdx.x;
  const int member = threadIdx.x / TEAMS;
  const int channel = threadIdx.x % TEAMS * 8;

  Vec<8> channel_sums = splat<8>(0.0f);
  UNROLL_BY(8) for (unsigned first = 0; first < HEIGHT * WIDTH; first += TEAM_SIZE) {
    const unsigned pixel = first + member;
    const Coord at = {{image, channel, int(pixel / WIDTH), int(pixel % WIDTH)}};
    const char* from = pool::X::address(args, pool::X::offset(at));
    const Vec<8> x = pool::X::read<1, 8>(from, pixel < HEIGHT * WIDTH && channel < CHANNELS);
    UNROLL for (int l = 0; l < 8; l++) channel_sums.v[l] += x.v[l];
  }
  channel_sums = team_reduce<TEAMS>(channel_sums, member, [](float a, float b) { return a + b; });
  UNROLL for (int l = 0; l < 8; l++) {
    if (member == 0 && channel < CHANNELS) means[channel + l] = channel_sums.v[l] * (1.0f / (HEIGHT * WIDTH));
  }
  if (threadIdx.x < WEIGHT_PITCH - HIDDEN) units[HIDDEN + threadIdx.x] = 0.0f;
  __syncthreads();

  multiply_matrix_vector<HIDDEN, CHANNELS>(args.pointer[hidden::WEIGHTS], means, [&](int unit, const Vec<1>& sum) {
    units[unit] = hidden::apply_epilogue(sum, hidden::load_extras<1, 1>(args, Coord{{image, unit}})).v[0];
  });
  __syncthreads();
  multiply_matrix_vector<GATES, WEIGHT_PITCH>(args.pointer[gate::WEIGHTS], units, [&](int output, const Vec<1>& sum) {
    const Coord at = {{image, output}};
    gate::store_result<1, 1>(args, at, sum, gate::load_extras<1, 1>(args, at));
  });
}
