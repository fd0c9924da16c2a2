// Warps regions of 8-bit frames, such as crops and tiles, into a batch of normalised network inputs.
// Each pixel is the mean of a grid of bilinear samples. `Warp` computes the same on the CPU.
//
// The pointers are a table and the batch. The table holds the number of regions, a word of padding, and the regions.
// A thread computes a strip of pixels in one column, so that a warp's loads lie close together in the frame.
//
// Generated constants:
//   WIDTH, HEIGHT, CHANNELS         the size of one input
//   CHANNEL_STRIDE, PIXEL_STRIDE    its strides, in floats
//   BGR                             whether its channels are blue, green and red
//   MEAN0 .. MEAN2, STD0 .. STD2    each channel becomes (level - mean) / std
//   FILL                            the grey level of a letterbox's bars, and of what lies outside the frame

struct Region {
  const unsigned* frame;
  int width;        // of the frame
  int height;
  int stride;       // the bytes from one row of the frame to the next
  int pixel_bytes;  // 1, 3 or 4
  int blue_first;   // whether the frame's pixels start with blue
  int batch_index;
  int left;         // of the part of the input that is not a letterbox's bars
  int top;
  int right;
  int bottom;
  int samples_x;    // the size of the grid of samples for one pixel
  int samples_y;
  float matrix[9];  // the homography from the input's coordinates to the frame's, row by row
  int padding;
};

constexpr int PIXELS = WIDTH * HEIGHT;
constexpr int STRIP_ROWS = 8;
// The strips of one region.
constexpr int STRIPS = WIDTH * ceil_div(HEIGHT, STRIP_ROWS);
// A block computes one chunk at a time, which is THREADS strips of one region.
constexpr int CHUNKS = ceil_div(STRIPS, THREADS);

// A byte's bits, read as a float, are the subnormal number byte * 2^-149. Using that saves a conversion.
// The weights are multiplied by WEIGHT_SCALE, 2^120, and the sums of products by SUM_SCALE, 2^29, to make up for it.
constexpr float WEIGHT_SCALE = 1.329227995784916e36f;
constexpr float SUM_SCALE = 536870912.0f;

// Adds the first three bytes of N adjacent pixels, each times its weight, to `acc`.
// The pixels have BYTES bytes each, and start `offset` bytes into the frame.
// It may read past the frame's end, where the buffer has room and the weights are 0.
template <int BYTES, int N>
inline void add_pixels(const unsigned* frame, unsigned offset, const float* weights, float (&acc)[3]) {
  constexpr int WORDS = ceil_div(N * BYTES, 4);
  unsigned words[WORDS + 1];
  UNROLL for (int w = 0; w <= WORDS; w++) words[w] = __ldg(frame + offset / 4 + w);
  UNROLL for (int w = 0; w < WORDS; w++) words[w] = __funnelshift_r(words[w], words[w + 1], 8 * offset);
  UNROLL for (int n = 0; n < N; n++) {
    UNROLL for (int c = 0; c < 3; c++) {
      const int byte = n * BYTES + c % BYTES;
      acc[c] += weights[n] * __uint_as_float(words[byte / 4] >> byte % 4 * 8 & 255);
    }
  }
}

// Clamps `value` between 0 and `high`.
inline float clamped(float value, float high) { return fminf(fmaxf(value, 0.0f), high); }

// Where a sample lies along one axis of the frame.
struct SamplePoint {
  float position;  // clamped to the frame. 0 is the centre of the first pixel
  float coverage;  // 1 inside the frame. It falls to 0 within one pixel outside, where the colour fades to FILL

  // `coordinate` is 0 at the frame's edge, and `length` at its other edge.
  SamplePoint(float coordinate, float length)
      : position(clamped(coordinate - 0.5f, length - 1.0f)),
        coverage(clamped(fminf(coordinate, length - coordinate) + 1.0f, 1.0f)) {}
};

// The sums over one pixel's samples: of their grey levels times their coverage, and of their coverage.
struct SampleSums {
  float levels[3];  // not yet multiplied by SUM_SCALE
  float coverage;
};

// Computes the pixels of one column of the input for any region, one bilinear sample at a time.
template <int BYTES> struct GeneralSampler {
  const Region& region;
  int column;

  // Sums the samples of the pixel in `row`.
  SampleSums sum_samples(int row) const {
    const float* m = region.matrix;
    const bool has_perspective = m[6] != 0.0f || m[7] != 0.0f;
    const float step_u = 1.0f / region.samples_x;
    const float step_v = 1.0f / region.samples_y;
    SampleSums sums = {};
    // (u, v) is a sample's position in the input.
    float v = row + 0.5f * step_v;
    NO_UNROLL for (int j = 0; j < region.samples_y; j++, v += step_v) {
      float u = column + 0.5f * step_u;
      NO_UNROLL for (int i = 0; i < region.samples_x; i++, u += step_u) {
        const float inverse_w = has_perspective ? 1.0f / (m[6] * u + m[7] * v + m[8]) : 1.0f;
        const SamplePoint x((m[0] * u + m[1] * v + m[2]) * inverse_w, region.width);
        const SamplePoint y((m[3] * u + m[4] * v + m[5]) * inverse_w, region.height);
        const int left = x.position;
        const int top = y.position;
        const float coverage = x.coverage * y.coverage;
        // The sample's weight is split between the left and the right pixels, and then between the two rows.
        const float weight = coverage * WEIGHT_SCALE;
        const float right_weight = weight * (x.position - left);
        const float fraction_y = y.position - top;
        const float lower_weights[2] = {(weight - right_weight) * fraction_y, right_weight * fraction_y};
        const float upper_weights[2] = {weight - right_weight - lower_weights[0], right_weight - lower_weights[1]};
        const unsigned offset = top * region.stride + left * BYTES;
        add_pixels<BYTES, 2>(region.frame, offset, upper_weights, sums.levels);
        const unsigned lower_offset = offset + (top + 1 < region.height ? region.stride : 0);
        add_pixels<BYTES, 2>(region.frame, lower_offset, lower_weights, sums.levels);
        sums.coverage += coverage;
      }
    }
    return sums;
  }
};

// The horizontal filter of a `SeparableSampler` has up to MOST_TAPS taps, whose pixels are loaded in groups.
constexpr int TAPS_PER_LOAD = 4;
constexpr int MOST_TAPS = 3 * TAPS_PER_LOAD;

// Whether a `SeparableSampler` can compute `region`.
// The region must be only scaled and shifted, and a pixel's samples must span few enough of the frame's columns.
inline bool is_separable(const Region& region) {
  const float* m = region.matrix;
  const float span = m[0] - m[0] / region.samples_x;
  const bool is_axis_aligned = m[1] == 0.0f && m[3] == 0.0f && m[6] == 0.0f && m[7] == 0.0f;
  return is_axis_aligned && m[0] > 0.0f && span < MOST_TAPS - 2.5f;
}

// Computes the pixels of one column of the input for a region that `is_separable`.
// A pixel's samples along x are merged into one horizontal filter, which is applied once to each row of the frame.
template <int BYTES> struct SeparableSampler {
  const Region& region;
  int first_x;  // the frame's column of the filter's first tap
  int taps;
  float weights[MOST_TAPS] = {};
  float coverage_x = 0.0f;  // summed over the samples along x
  // The filter's results for the frame's row `upper_row`, and for the row below it.
  int upper_row = -3;
  float upper[3] = {};
  float lower[3] = {};

  // Builds the horizontal filter for the input's `column`.
  SeparableSampler(const Region& source, int column) : region(source) {
    const float step = 1.0f / region.samples_x;
    float u = column + 0.5f * step;
    NO_UNROLL for (int i = 0; i < region.samples_x; i++, u += step) {
      const SamplePoint x(region.matrix[0] * u + region.matrix[2], region.width);
      if (i == 0) first_x = x.position;
      taps = int(x.position) - first_x + 2;
      const float centre = x.position - first_x;
      const float weight = x.coverage * WEIGHT_SCALE;
      UNROLL for (int tap = 0; tap < MOST_TAPS; tap++) weights[tap] += weight * fmaxf(1.0f - fabsf(centre - tap), 0.0f);
      coverage_x += x.coverage;
    }
    taps = min(taps, region.width - first_x);
  }

  // Makes `upper` and `lower` the filter's results for the frame's rows `top` and `top + 1`.
  // It filters only those rows that it does not already have.
  void advance(int top) {
    if (!within(top - upper_row, 2)) upper_row = top - 2;
    NO_UNROLL for (; upper_row < top; upper_row++) {
      UNROLL for (int c = 0; c < 3; c++) {
        upper[c] = lower[c];
        lower[c] = 0.0f;
      }
      const unsigned offset = min(upper_row + 2, region.height - 1) * region.stride + first_x * BYTES;
      UNROLL for (int tap = 0; tap < MOST_TAPS; tap += TAPS_PER_LOAD) {
        if (tap == 0 || tap < taps) {
          add_pixels<BYTES, TAPS_PER_LOAD>(region.frame, offset + tap * BYTES, weights + tap, lower);
        }
      }
    }
  }

  // Sums the samples of the pixel in `row`.
  SampleSums sum_samples(int row) {
    const float step = 1.0f / region.samples_y;
    SampleSums sums = {};
    float v = row + 0.5f * step;
    NO_UNROLL for (int j = 0; j < region.samples_y; j++, v += step) {
      const SamplePoint y(region.matrix[4] * v + region.matrix[5], region.height);
      const int top = y.position;
      advance(top);
      const float lower_weight = y.coverage * (y.position - top);
      UNROLL for (int c = 0; c < 3; c++) {
        sums.levels[c] += upper[c] * (y.coverage - lower_weight) + lower[c] * lower_weight;
      }
      sums.coverage += y.coverage * coverage_x;
    }
    return sums;
  }
};

// Computes the strip number `strip` of `region` with a Sampler, normalises it, and stores it in the region's `input`.
template <typename Sampler> inline void compute_strip_with(const Region& region, int strip, float* input) {
  const int column = strip % WIDTH;
  const int top = strip / WIDTH * STRIP_ROWS;
  const float sample_weight = 1.0f / (region.samples_x * region.samples_y);
  const float mean[3] = {MEAN0, MEAN1, MEAN2};
  const float scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
  Sampler sampler{region, column};
  NO_UNROLL for (int row = top; row < min(top + STRIP_ROWS, HEIGHT); row++) {
    SampleSums sums = {};
    // A pixel of a letterbox's bars has no samples.
    if (column >= region.left && column < region.right && row >= region.top && row < region.bottom) {
      sums = sampler.sum_samples(row);
    }
    // The part of the pixel that the frame does not cover has the level FILL.
    const float uncovered = FILL - FILL * sample_weight * sums.coverage;
    float levels[3];
    UNROLL for (int c = 0; c < 3; c++) levels[c] = uncovered + sums.levels[c] * (sample_weight * SUM_SCALE);
    const float rgb[3] = {
        region.blue_first ? levels[2] : levels[0],
        levels[1],
        region.blue_first ? levels[0] : levels[2],
    };
    const float grey = rgb[1] + 0.299f * (rgb[0] - rgb[1]) + 0.114f * (rgb[2] - rgb[1]);
    UNROLL for (int c = 0; c < CHANNELS; c++) {
      const float level = CHANNELS == 1 ? grey : rgb[BGR ? 2 - c : c];
      float* const to = input + c * CHANNEL_STRIDE + (row * WIDTH + column) * PIXEL_STRIDE;
      store_if((char*)to, true, __float_as_uint((level - mean[c]) * scale[c]));
    }
  }
}

// Computes one strip of a region whose frame has BYTES bytes in each pixel, with the faster sampler that suits it.
template <int BYTES> inline void compute_strip(const Region& region, int strip, float* input) {
  if (is_separable(region)) compute_strip_with<SeparableSampler<BYTES>>(region, strip, input);
  else compute_strip_with<GeneralSampler<BYTES>>(region, strip, input);
}

KERNEL {
  const int regions = __ldg((const int*)args.pointer[0]);
  for (int chunk = blockIdx.x; chunk < regions * CHUNKS; chunk += gridDim.x) {
    const Region region = ((const Region*)(args.pointer[0] + 8))[chunk / CHUNKS];
    float* input = (float*)args.pointer[1] + (long long)region.batch_index * CHANNELS * PIXELS;
    const int strip = chunk % CHUNKS * THREADS + threadIdx.x;
    if (strip >= STRIPS) continue;
    if (region.pixel_bytes == 3) compute_strip<3>(region, strip, input);
    else if (region.pixel_bytes == 4) compute_strip<4>(region, strip, input);
    else compute_strip<1>(region, strip, input);
  }
}
