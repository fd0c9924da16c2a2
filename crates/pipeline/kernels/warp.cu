// Fills places of a batch with regions of 8-bit frames: crops, tiles and windows. `Warp` does the same on the CPU.
//
// The table holds the number of regions, a word of padding, and a `Region` for each.
// A thread makes a strip of ROWS pixels in one column. So a warp's loads lie close together in the frame.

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
constexpr int ROWS = 8, STRIPS = WIDTH * ceil_div(HEIGHT, ROWS);
// A block makes one chunk, which is THREADS strips of one region, before it turns to another.
constexpr int CHUNKS = ceil_div(STRIPS, THREADS);

// A byte's bits are a subnormal float, 2^-149 times its value. Reading them so spares a conversion.
// Weights are multiplied by 2^120, and so a sum of products is 2^-29 times its value.
constexpr float TO_WEIGHT = 1.329227995784916e36f, FROM_SUM = 536870912.0f;

// Adds the first three bytes of N neighbouring pixels, each times its weight, to `sums`. The first lies at the byte `at`.
// The frame's buffer has room past its end, where the weights are 0.
template <int BYTES, int N> inline void add_pixels(const unsigned* frame, unsigned at, const float* weights, float (&sums)[3]) {
  constexpr int WORDS = ceil_div(N * BYTES, 4);
  unsigned words[WORDS + 1];
  UNROLL for (int w = 0; w <= WORDS; w++) words[w] = __ldg(frame + at / 4 + w);
  UNROLL for (int w = 0; w < WORDS; w++) words[w] = __funnelshift_r(words[w], words[w + 1], 8 * at);
  UNROLL for (int n = 0; n < N; n++) {
    UNROLL for (int c = 0; c < 3; c++) {
      const int byte = n * BYTES + c % BYTES;
      sums[c] += weights[n] * __uint_as_float(words[byte / 4] >> byte % 4 * 8 & 255);
    }
  }
}

inline float clamped(float value, float high) { return fminf(fmaxf(value, 0.0f), high); }

// A sample's place along one axis of the frame.
struct Place {
  float at;        // 0 is the centre of the first pixel
  float coverage;  // over the first pixel beyond the frame it falls from 1 to 0, and the colour fades to FILL

  Place(float point, float side) : at(clamped(point - 0.5f, side - 1.0f)), coverage(clamped(fminf(point, side - point) + 1.0f, 1.0f)) {}
};

// The samples of one pixel, added up: their colours times their coverage, and that coverage.
struct Total { float levels[3], coverage; };

// Gives the pixels of one column of any region, sample by sample.
template <int BYTES> struct AnyColumn {
  const Region& region;
  int column;

  Total total(int row) const {
    const float* m = region.matrix;
    const bool has_perspective = m[6] != 0.0f || m[7] != 0.0f;
    const float step_u = 1.0f / region.across, step_v = 1.0f / region.down;
    Total total = {};
    float v = row + 0.5f * step_v;
    _Pragma("unroll 1") for (int j = 0; j < region.down; j++, v += step_v) {
      float u = column + 0.5f * step_u;
      _Pragma("unroll 1") for (int i = 0; i < region.across; i++, u += step_u) {
        const float zoom = has_perspective ? 1.0f / (m[6] * u + m[7] * v + m[8]) : 1.0f;
        const Place x((m[0] * u + m[1] * v + m[2]) * zoom, region.width), y((m[3] * u + m[4] * v + m[5]) * zoom, region.height);
        const int left = x.at, top = y.at;
        const float coverage = x.coverage * y.coverage, whole = coverage * TO_WEIGHT;
        const float right = whole * (x.at - left), below = y.at - top;
        const float lower[2] = {(whole - right) * below, right * below}, upper[2] = {whole - right - lower[0], right - lower[1]};
        const unsigned at = top * region.stride + left * BYTES;
        add_pixels<BYTES, 2>(region.frame, at, upper, total.levels);
        add_pixels<BYTES, 2>(region.frame, at + (top + 1 < region.height ? region.stride : 0), lower, total.levels);
        total.coverage += coverage;
      }
    }
    return total;
  }
};

// The filter of a region that is not turned is separable. Across, it has up to GROUPS times GROUP taps.
constexpr int GROUP = 4, GROUPS = 3;

inline bool is_separable(const Region& region) {
  const float* m = region.matrix;
  const float span = m[0] - m[0] / region.across;
  return m[1] == 0.0f && m[3] == 0.0f && m[6] == 0.0f && m[7] == 0.0f && m[0] > 0.0f && span < GROUPS * GROUP - 2.5f;
}

// Gives the pixels of one column of such a region. Each row of the frame is filtered across once.
template <int BYTES> struct SeparableColumn {
  const Region& region;
  int first, taps;  // the first of the frame's columns that the samples touch, and their number
  float weights[GROUPS * GROUP] = {}, coverage = 0.0f;
  int held = -3;  // the frame's row that is in `upper`; the next is in `lower`
  float upper[3] = {}, lower[3] = {};

  SeparableColumn(const Region& own, int column) : region(own) {
    const float step = 1.0f / region.across;
    float u = column + 0.5f * step;
    _Pragma("unroll 1") for (int i = 0; i < region.across; i++, u += step) {
      const Place x(region.matrix[0] * u + region.matrix[2], region.width);
      if (i == 0) first = x.at;
      taps = int(x.at) - first + 2;
      const float at = x.at - first, whole = x.coverage * TO_WEIGHT;
      UNROLL for (int tap = 0; tap < GROUPS * GROUP; tap++) weights[tap] += whole * fmaxf(1.0f - fabsf(at - tap), 0.0f);
      coverage += x.coverage;
    }
    taps = min(taps, region.width - first);
  }

  // Moves `upper` to the frame's row `top`.
  void advance(int top) {
    if (!within(top - held, 2)) held = top - 2;
    _Pragma("unroll 1") for (; held < top; held++) {
      UNROLL for (int c = 0; c < 3; c++) upper[c] = lower[c], lower[c] = 0.0f;
      const unsigned at = min(held + 2, region.height - 1) * region.stride + first * BYTES;
      UNROLL for (int tap = 0; tap < GROUPS * GROUP; tap += GROUP) {
        if (tap == 0 || tap < taps) add_pixels<BYTES, GROUP>(region.frame, at + tap * BYTES, weights + tap, lower);
      }
    }
  }

  Total total(int row) {
    const float step = 1.0f / region.down;
    Total total = {};
    float v = row + 0.5f * step;
    _Pragma("unroll 1") for (int j = 0; j < region.down; j++, v += step) {
      const Place y(region.matrix[4] * v + region.matrix[5], region.height);
      const int top = y.at;
      advance(top);
      const float below = y.coverage * (y.at - top);
      UNROLL for (int c = 0; c < 3; c++) total.levels[c] += upper[c] * (y.coverage - below) + lower[c] * below;
      total.coverage += y.coverage * coverage;
    }
    return total;
  }
};

template <typename Column> inline void make_strip(const Region& region, int strip, float* input) {
  const int column = strip % WIDTH, top = strip / WIDTH * ROWS;
  const float share = 1.0f / (region.across * region.down);
  const float mean[3] = {MEAN0, MEAN1, MEAN2}, scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
  Column pixels{region, column};
  _Pragma("unroll 1") for (int row = top; row < min(top + ROWS, HEIGHT); row++) {
    Total total = {};
    if (column >= region.left && column < region.right && row >= region.top && row < region.bottom) total = pixels.total(row);
    const float filling = FILL - FILL * share * total.coverage;
    float levels[3];
    UNROLL for (int c = 0; c < 3; c++) levels[c] = filling + total.levels[c] * (share * FROM_SUM);
    const float rgb[3] = {region.blue_first ? levels[2] : levels[0], levels[1], region.blue_first ? levels[0] : levels[2]};
    const float grey = rgb[1] + 0.299f * (rgb[0] - rgb[1]) + 0.114f * (rgb[2] - rgb[1]);
    UNROLL for (int c = 0; c < DEPTH; c++) {
      const float level = DEPTH == 1 ? grey : rgb[BGR ? 2 - c : c];
      store_if((char*)(input + c * CHANNEL_STEP + (row * WIDTH + column) * PIXEL_STEP), true, __float_as_uint((level - mean[c]) * scale[c]));
    }
  }
}

template <int BYTES> inline void make_strip_of(const Region& region, int strip, float* input) {
  if (is_separable(region)) make_strip<SeparableColumn<BYTES>>(region, strip, input);
  else make_strip<AnyColumn<BYTES>>(region, strip, input);
}

KERNEL {
  const int count = __ldg((const int*)args.pointer[0]);
  for (int chunk = blockIdx.x; chunk < count * CHUNKS; chunk += gridDim.x) {
    const Region region = ((const Region*)(args.pointer[0] + 8))[chunk / CHUNKS];
    float* input = (float*)args.pointer[1] + (long long)region.place * DEPTH * PIXELS;
    const int strip = chunk % CHUNKS * THREADS + threadIdx.x;
    if (strip >= STRIPS) continue;
    if (region.pixel_bytes == 3) make_strip_of<3>(region, strip, input);
    else if (region.pixel_bytes == 4) make_strip_of<4>(region, strip, input);
    else make_strip_of<1>(region, strip, input);
  }
}
