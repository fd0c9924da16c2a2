// Fills places of a batch with regions of 8-bit frames: crops, tiles and windows. `Warp` does the same on the CPU.
//
// The table holds the number of regions, a word of padding, and a `Region` for each.
// A warp makes 32 neighbouring pixels of one input, so its loads lie close together in the frame.

struct Region {
  const unsigned* frame;
  int width, height, stride, pixel_bytes, blue_first;  // of the frame
  int place;                                           // in the batch
  int left, top, right, bottom;                        // of the input's pixels that are no bars
  int across, down;                                    // the samples that are averaged for one pixel
  float matrix[9];                                     // from the input's coordinates to the frame's
  int padding;
};

constexpr int PIXELS = WIDTH * HEIGHT;
// A block makes so many pixels of one region before it turns to another.
constexpr int CHUNK = 4 * THREADS;
constexpr int CHUNKS = ceil_div(PIXELS, CHUNK);

// A float of 2^23 holds a byte in its lowest bits. That is cheaper than a conversion, and differences are exact.
constexpr float BIAS = 8388608.0f;
inline float biased_byte(const unsigned* words, int index) { return __uint_as_float(0x4b000000u | (words[index / 4] >> index % 4 * 8 & 255)); }

// The first three bytes of the pixel at the byte `at`, mixed with `share` of its right neighbour's.
template <int BYTES> inline void mix_pair(const unsigned* frame, unsigned at, float share, float (&levels)[3]) {
  constexpr int WORDS = BYTES == 1 ? 1 : 2;
  unsigned words[WORDS + 1];
  UNROLL for (int w = 0; w <= WORDS; w++) words[w] = __ldg(frame + at / 4 + w);
  UNROLL for (int w = 0; w < WORDS; w++) words[w] = __funnelshift_r(words[w], words[w + 1], 8 * at);
  UNROLL for (int c = 0; c < 3; c++) {
    const float own = biased_byte(words, c % BYTES);
    levels[c] = (own - BIAS) + (biased_byte(words, BYTES + c % BYTES) - own) * share;
  }
}

inline float clamped(float value, float high) { return fminf(fmaxf(value, 0.0f), high); }

// Adds the frame's colour at x and y to `sums`. Over the first pixel beyond the frame it fades to FILL.
template <int BYTES> inline void add_sample(const Region& region, float x, float y, float (&sums)[3]) {
  const float width = region.width, height = region.height;
  const float coverage = clamped(fminf(x, width - x) + 1.0f, 1.0f) * clamped(fminf(y, height - y) + 1.0f, 1.0f);
  x = clamped(x - 0.5f, width - 1.0f);
  y = clamped(y - 0.5f, height - 1.0f);
  const int column = x, row = y;
  const unsigned at = row * region.stride + column * BYTES;
  // In the last column the neighbour's share is 0, and the frame's buffer has room past its end.
  float upper[3], lower[3];
  mix_pair<BYTES>(region.frame, at, x - column, upper);
  mix_pair<BYTES>(region.frame, at + (row + 1 < region.height ? region.stride : 0), x - column, lower);
  UNROLL for (int c = 0; c < 3; c++) sums[c] += (upper[c] + (lower[c] - upper[c]) * (y - row) - FILL) * coverage;
}

template <int BYTES> inline void make_chunk(const Region& region, int first, float* input) {
  const float* m = region.matrix;
  const bool has_perspective = m[6] != 0.0f || m[7] != 0.0f;
  const float step_u = 1.0f / region.across, step_v = 1.0f / region.down;
  const float mean[3] = {MEAN0, MEAN1, MEAN2}, scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
  _Pragma("unroll 2") for (int pixel = first + threadIdx.x; pixel < min(first + CHUNK, PIXELS); pixel += THREADS) {
    const int column = pixel % WIDTH, row = pixel / WIDTH;
    float sums[3] = {};
    if (column >= region.left && column < region.right && row >= region.top && row < region.bottom) {
      float v = row + 0.5f * step_v;
      _Pragma("unroll 1") for (int j = 0; j < region.down; j++, v += step_v) {
        float u = column + 0.5f * step_u;
        _Pragma("unroll 1") for (int i = 0; i < region.across; i++, u += step_u) {
          const float zoom = has_perspective ? 1.0f / (m[6] * u + m[7] * v + m[8]) : 1.0f;
          add_sample<BYTES>(region, (m[0] * u + m[1] * v + m[2]) * zoom, (m[3] * u + m[4] * v + m[5]) * zoom, sums);
        }
      }
    }
    UNROLL for (int c = 0; c < 3; c++) sums[c] = FILL + sums[c] * (step_u * step_v);
    const float rgb[3] = {region.blue_first ? sums[2] : sums[0], sums[1], region.blue_first ? sums[0] : sums[2]};
    const float grey = rgb[1] + 0.299f * (rgb[0] - rgb[1]) + 0.114f * (rgb[2] - rgb[1]);
    UNROLL for (int c = 0; c < DEPTH; c++) {
      const float level = DEPTH == 1 ? grey : rgb[BGR ? 2 - c : c];
      store_if((char*)(input + c * CHANNEL_STEP + pixel * PIXEL_STEP), true, __float_as_uint((level - mean[c]) * scale[c]));
    }
  }
}

KERNEL {
  const int count = __ldg((const int*)args.pointer[0]);
  for (int chunk = blockIdx.x; chunk < count * CHUNKS; chunk += gridDim.x) {
    const Region region = ((const Region*)(args.pointer[0] + 8))[chunk / CHUNKS];
    float* input = (float*)args.pointer[1] + (long long)region.place * DEPTH * PIXELS;
    const int first = chunk % CHUNKS * CHUNK;
    if (region.pixel_bytes == 3) make_chunk<3>(region, first, input);
    else if (region.pixel_bytes == 4) make_chunk<4>(region, first, input);
    else make_chunk<1>(region, first, input);
  }
}
