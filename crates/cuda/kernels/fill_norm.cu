// The `fill` of conv_rows.cu for a normalisation of each pixel's channels, with the arithmetic of norm.cu.
// That step is in the namespace `source`, where `locate` finds a pixel and the channels lie along AXIS.
// The first layer's X is the normalisation's input. LANES threads of a warp share a pixel.

inline float sum_over_lanes(float value) {
  UNROLL for (int step = 1; step < source::LANES; step *= 2) value += __shfl_xor_sync(0xffffffff, value, step);
  return value;
}

inline void fill(const Args& args, char* pixels, unsigned first_pixel) {
  constexpr int LANES = source::LANES;
  constexpr int OWN = ceil_div(first::DEPTH, 8 * LANES);
  first::copy_pixels(args, pixels, [&](int pixel) { return first::in_run<TOTAL>(first_pixel, pixel); });
  await_copies<0>();
  __syncthreads();

  _Pragma("unroll 2") for (int round = 0; round < ceil_div(first::PIXELS, THREADS / LANES); round++) {
    const int pixel = round * (THREADS / LANES) + threadIdx.x / LANES;
    const auto channel = [&](int i) { return int(threadIdx.x % LANES + i * LANES) * 8; };
    const auto exists = [&](int i) { return pixel < first::PIXELS && (first::DEPTH % (8 * LANES) == 0 || channel(i) < first::DEPTH); };
    char* const line = pixels + pixel * first::PITCH;
    Vec<8> held[OWN];
    UNROLL for (int i = 0; i < OWN; i++) held[i] = load_shared<8>(line + 2 * channel(i), exists(i));

    float mean = 0.0f;
    if (source::CENTRE) {
      UNROLL for (int i = 0; i < 8 * OWN; i++) mean += held[i / 8].v[i % 8];
      mean = sum_over_lanes(mean) * (1.0f / first::DEPTH);
    }
    float squares = 0.0f;
    UNROLL for (int i = 0; i < OWN; i++) {
      float own = 0.0f;
      UNROLL for (int l = 0; l < 8; l++) {
        held[i].v[l] -= mean;
        own += held[i].v[l] * held[i].v[l];
      }
      squares += exists(i) ? own : 0.0f;
    }
    squares = sum_over_lanes(squares);
    // Dividing by an infinite deviation would give a plausible 0.
    const float scale = squares < infinity() ? reciprocal(sqrtf(squares * (1.0f / first::DEPTH) + EPSILON)) : not_a_number();

    At at = source::locate(min(first_pixel + pixel, TOTAL - 1));
    UNROLL for (int i = 0; i < OWN; i++) {
      at.i[source::AXIS] = min(channel(i), first::DEPTH - 8);
      UNROLL for (int l = 0; l < 8; l++) held[i].v[l] *= scale;
      const Pairs<8> values = source::apply_as_halves(held[i], source::fetch<source::AXIS, 8>(args, at));
      if (exists(i)) store_shared(line + 2 * channel(i), values);
    }
  }
}
