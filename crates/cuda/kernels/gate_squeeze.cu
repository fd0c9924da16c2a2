// The first of two kernels for a squeeze-and-excitation's gate: the channels' means and the hidden layer's products.
// It follows team.cu, and has the namespaces and constants that gate_whole.cu lists.
//
// A block takes some of the channels and some of the pixels of one image. Each team sums 8 channels over those pixels.
// The hidden layer is linear, so the block can multiply its own sums by the weights, and store a partial sum for
// each hidden unit. gate_excite.cu adds those up.
//
// Further generated constants:
//   TEAMS          the teams of a block, which has 8 channels for each
//   PIXEL_SPLITS   the blocks that split the pixels of those channels
//   PARTS          the blocks of one image
//   PARTIALS       the slot of the partial sums, which are [image][part][hidden unit]

KERNEL {
  constexpr int BLOCK_PIXELS = ceil_div(HEIGHT * WIDTH, PIXEL_SPLITS);
  constexpr int UNITS_PER_THREAD = ceil_div(HIDDEN, TEAM_SIZE);
  const int image = blockIdx.x / PARTS;
  const int first_pixel = blockIdx.x % PIXEL_SPLITS * BLOCK_PIXELS;
  const int member = threadIdx.x / TEAMS;
  const int unclamped_channel = (blockIdx.x % PARTS / PIXEL_SPLITS * TEAMS + threadIdx.x % TEAMS) * 8;
  const int channel = min(unclamped_channel, CHANNELS - 8);

  // The weights are loaded first, so that their loads overlap those of the pixels.
  Bits<16> weights[UNITS_PER_THREAD];
  UNROLL for (int i = 0; i < UNITS_PER_THREAD; i++) {
    const int unit = min(member + i * TEAM_SIZE, HIDDEN - 1);
    weights[i].word = __ldg((const uint4*)args.pointer[hidden::WEIGHTS] + (unit * CHANNELS + channel) / 8);
  }

  Vec<8> channel_sums = splat<8>(0.0f);
  UNROLL_BY(8) for (int round = 0; round < ceil_div(BLOCK_PIXELS, TEAM_SIZE); round++) {
    const unsigned offset = round * TEAM_SIZE + member;
    const unsigned pixel = first_pixel + offset;
    const Coord at = {{image, channel, int(pixel / WIDTH), int(pixel % WIDTH)}};
    const bool exists = offset < BLOCK_PIXELS && pixel < HEIGHT * WIDTH && unclamped_channel < CHANNELS;
    const Vec<8> x = pool::X::read<1, 8>(pool::X::address(args, pool::X::offset(at)), exists);
    UNROLL for (int l = 0; l < 8; l++) channel_sums.v[l] += x.v[l];
  }
  channel_sums = team_reduce<TEAMS>(channel_sums, member, [](float a, float b) { return a + b; });

  UNROLL for (int i = 0; i < UNITS_PER_THREAD; i++) {
    float partial = 0.0f;
    UNROLL for (int l = 0; l < 8; l++) partial += channel_sums.v[l] * weights[i].half(l);
    // Adjacent lanes have the block's other channels, for the same hidden unit.
    UNROLL for (int distance = 1; distance < TEAMS; distance *= 2) {
      partial += __shfl_xor_sync(ALL_LANES, partial, distance);
    }
    const int unit = member + i * TEAM_SIZE;
    if (threadIdx.x % TEAMS == 0 && unit < HIDDEN) {
      ((float*)args.pointer[PARTIALS])[blockIdx.x * HIDDEN + unit] = partial * (1.0f / (HEIGHT * WIDTH));
    }
  }
}
