// The `fill` of conv_rows.cu for an input that is a layer norm or RMS norm over each pixel's channels.
// It has the arithmetic of norm.cu. `first::X` is the input of the normalisation, and not its result.
//
// The normalisation is in the namespace `source`, with these generated declarations:
//   locate(pixel)     the coordinates of a pixel's first channel
//   AXIS              the axis of the channels
//   TEAM_SIZE         the adjacent lanes of a warp that normalise one pixel together
//   CENTRE, EPSILON   whether the mean is subtracted, and what is added to the variance

// The sum of `value` over the lanes that normalise one pixel.
inline float team_sum(float value) {
  UNROLL for (int distance = 1; distance < source::TEAM_SIZE; distance *= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

// Copies the block's pixels, from `first_pixel` on, to `pixels` in shared memory, and normalises them there.
inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  constexpr int TEAM_SIZE = source::TEAM_SIZE;
  constexpr int TEAMS = THREADS / TEAM_SIZE;
  // A thread holds this many vectors of 8 channels.
  constexpr int VECTORS = ceil_div(first::CHANNELS, 8 * TEAM_SIZE);
  constexpr bool WHOLE_VECTORS = first::CHANNELS % (8 * TEAM_SIZE) == 0;
  first::copy_pixels(args, pixels, [&](int pixel) { return first::locate_in_run<TOTAL_PIXELS>(first_pixel, pixel); });
  await_copies<0>();
  __syncthreads();

  UNROLL_BY(2) for (int round = 0; round < ceil_div(first::PIXELS, TEAMS); round++) {
    const int pixel = round * TEAMS + threadIdx.x / TEAM_SIZE;
    const auto channel = [&](int i) { return int(threadIdx.x % TEAM_SIZE + i * TEAM_SIZE) * 8; };
    const auto exists = [&](int i) { return pixel < first::PIXELS && (WHOLE_VECTORS || channel(i) < first::CHANNELS); };
    char* const channels = pixels + pixel * first::PIXEL_PITCH;
    Vec<8> x[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; i++) x[i] = load_shared<8>(channels + 2 * channel(i), exists(i));

    float mean = 0.0f;
    if (source::CENTRE) {
      UNROLL for (int i = 0; i < 8 * VECTORS; i++) mean += x[i / 8].v[i % 8];
      mean = team_sum(mean) * (1.0f / first::CHANNELS);
    }
    float sum_of_squares = 0.0f;
    UNROLL for (int i = 0; i < VECTORS; i++) {
      float vector_sum = 0.0f;
      UNROLL for (int l = 0; l < 8; l++) {
        x[i].v[l] -= mean;
        vector_sum += x[i].v[l] * x[i].v[l];
      }
      sum_of_squares += exists(i) ? vector_sum : 0.0f;
    }
    sum_of_squares = team_sum(sum_of_squares);
    // An overflow must give NaN. Dividing by an infinite deviation would give a plausible 0.
    const float scale = sum_of_squares < infinity()
                            ? fast_reciprocal(sqrtf(sum_of_squares * (1.0f / first::CHANNELS) + EPSILON))
                            : not_a_number();

    Coord at = source::locate(min(first_pixel + pixel, TOTAL_PIXELS - 1));
    UNROLL for (int i = 0; i < VECTORS; i++) {
      at.i[source::AXIS] = min(channel(i), first::CHANNELS - 8);
      UNROLL for (int l = 0; l < 8; l++) x[i].v[l] *= scale;
      const HalfVec<8> values = source::apply_epilogue_fp16(x[i], source::load_extras<source::AXIS, 8>(args, at));
      if (exists(i)) store_shared(channels + 2 * channel(i), values);
    }
  }
}
