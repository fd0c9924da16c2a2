// The first half of a squeeze-and-excitation: the mean of each channel, and the first layer's products.
// It follows the three steps in the namespaces `pool`, `hidden` and `gate`, and lanes.cu.
//
// A block has a group of channels, 8 for each of WIDE threads, and one of SPLITS runs of the pixels, which
// LANES threads share. The layer is linear, so each block stores its own part of every hidden sum.
// Weights are [hidden unit][channel].

KERNEL {
  constexpr int RUN = ceil_div(HEIGHT * WIDTH, SPLITS), UNITS = ceil_div(HIDDEN, LANES);
  const int image = blockIdx.x / PARTS;
  const int first_pixel = blockIdx.x % SPLITS * RUN;
  const int lane = threadIdx.x / WIDE;
  const int wanted = (blockIdx.x % PARTS / SPLITS * WIDE + threadIdx.x % WIDE) * 8;
  const int channel = min(wanted, CHANNELS - 8);

  // The weights are on their way while the pixels are summed.
  Bits<16> weights[UNITS];
  UNROLL for (int i = 0; i < UNITS; i++) {
    const int unit = min(lane + i * LANES, HIDDEN - 1);
    weights[i].word = __ldg((const uint4*)args.pointer[hidden::WEIGHTS] + (unit * CHANNELS + channel) / 8);
  }

  Vec<8> sums = splat<8>(0.0f);
  _Pragma("unroll 8") for (int step = 0; step < ceil_div(RUN, LANES); step++) {
    const unsigned offset = step * LANES + lane;
    const unsigned pixel = first_pixel + offset;
    const At at = {{image, channel, int(pixel / WIDTH), int(pixel % WIDTH)}};
    const bool exists = offset < RUN && pixel < HEIGHT * WIDTH && wanted < CHANNELS;
    const Vec<8> x = pool::X::read<1, 8>(pool::X::address(args, pool::X::offset(at)), exists);
    UNROLL for (int l = 0; l < 8; l++) sums.v[l] += x.v[l];
  }
  sums = combine_lanes<WIDE>(sums, lane, [](float a, float b) { return a + b; });

  UNROLL for (int i = 0; i < UNITS; i++) {
    float part = 0.0f;
    UNROLL for (int l = 0; l < 8; l++) part += sums.v[l] * weights[i].half(l);
    UNROLL for (int step = 1; step < WIDE; step *= 2) part += __shfl_xor_sync(0xffffffff, part, step);
    const int unit = lane + i * LANES;
    if (threadIdx.x % WIDE == 0 && unit < HIDDEN) {
      ((float*)args.pointer[PARTIALS])[blockIdx.x * HIDDEN + unit] = part * (1.0f / (HEIGHT * WIDTH));
    }
  }
}
