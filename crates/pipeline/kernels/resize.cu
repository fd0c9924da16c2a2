// From 8-bit pixels of any size to the network's input, with the very grey levels that the CPU gives.
//
// The table starts with a `Header`. Each of the input's columns and rows has a filter: its first pixel, the
// number of its pixels, and their weights, with zeros up to a multiple of GROUP. A letterbox's bars have none.
// The columns' filters are interleaved, so that a warp reads them at once. The rows' follow one by one, and
// then the frame's rows that each band needs.
//
// A block makes 32 columns of a band of BAND rows. It filters across with a thread for each column, into
// shared memory, and then down with a thread for every four neighbours in a row.

struct Header {
  int stride, pixel_bytes, blue_first;  // of the frame
  int across_length, down_length;       // of a filter
};

constexpr int HALF = 1 << (WEIGHT_BITS - 1), ROWS = BAND / (THREADS / 32), HELD = OPENCV ? BAND : 2 * BAND;
constexpr unsigned BAR = FILL * 0x010101;

struct Levels { int of[3]; };

// A column's filter, and how many bytes into a row its first pixel lies.
struct Column { const unsigned* frame; int offset, stride, pixel_bytes, taps; const int* weights; };

// A block's part of a row that has been filtered across, with a word for each pixel.
struct __align__(16) Filtered { unsigned pixels[32]; };

// Only a filter with negative weights can leave the range.
inline int level(int sum) { return !BICUBIC ? sum >> WEIGHT_BITS : sum < 0 ? 0 : min(sum >> WEIGHT_BITS, 255); }
inline unsigned packed(const Levels& sums) { return level(sums.of[0]) | level(sums.of[1]) << 8 | level(sums.of[2]) << 16; }
inline int byte_of(const unsigned* words, int index) { return words[index / 4] >> index % 4 * 8 & 255; }

// Loads limit this kernel, so GROUP pixels at a time come from the aligned words that hold them.
template <int BYTES, int N> inline void add_taps(const Column& column, int top, int last, Levels (&sums)[N]) {
  constexpr int WORDS = ceil_div(GROUP * BYTES + 3, 4);
  _Pragma("unroll 1") for (int x = 0; x < column.taps; x += GROUP) {
    int weights[GROUP];
    UNROLL for (int tap = 0; tap < GROUP; tap++) weights[tap] = __ldg(column.weights + (x + tap) * WIDTH);
    UNROLL for (int y = 0; y < N; y++) {
      const unsigned at = min(top + y, last) * column.stride + column.offset + x * BYTES;
      unsigned words[WORDS + 1] = {};
      UNROLL for (int w = 0; w < WORDS; w++) words[w] = __ldg(column.frame + at / 4 + w);
      UNROLL for (int w = 0; w < WORDS; w++) words[w] = __funnelshift_r(words[w], words[w + 1], 8 * at);
      UNROLL for (int tap = 0; tap < (OPENCV ? 2 : GROUP); tap++) {
        UNROLL for (int c = 0; c < 3; c++) sums[y].of[c] += weights[tap] * byte_of(words, tap * BYTES + c % BYTES);
      }
    }
  }
}

// The sums across N rows of the frame from `top` on, of each pixel's first three bytes. No row after `last` is read.
template <int N> inline void filter_across(const Column& column, int top, int last, Levels (&sums)[N]) {
  UNROLL for (int y = 0; y < N; y++) sums[y] = OPENCV ? Levels{} : Levels{{HALF, HALF, HALF}};
  if (column.pixel_bytes == 3) add_taps<3>(column, top, last, sums);
  else if (column.pixel_bytes == 4) add_taps<4>(column, top, last, sums);
  else add_taps<1>(column, top, last, sums);
}

// Adds this thread's four pixels of `row`, times `weight`.
inline void filter_down(const Filtered& row, int weight, Levels (&totals)[4]) {
  const uint4 four = ((const uint4*)row.pixels)[threadIdx.x % 8];
  const unsigned words[4] = {four.x, four.y, four.z, four.w};
  UNROLL for (int x = 0; x < 4; x++) {
    UNROLL for (int c = 0; c < 3; c++) totals[x].of[c] += weight * byte_of(words, 4 * x + c);
  }
}

// OpenCV reads two rows at most, and cuts their products to 10 bits.
inline unsigned opencv_pixel(const Column& column, const int* down) {
  const int top = __ldg(down), taps = __ldg(down + 1);
  if (taps == 0 || column.taps == 0) return BAR;
  Levels sums[2], total = {{HALF, HALF, HALF}};
  filter_across(column, top, top + taps - 1, sums);
  UNROLL for (int y = 0; y < 2; y++) {
    UNROLL for (int c = 0; c < 3; c++) total.of[c] += (__ldg(down + 2 + y) * (sums[y].of[c] >> 4)) >> 16 << (WEIGHT_BITS - 2);
  }
  return packed(total);
}

// Pillow goes across first, and rounds to 8 bits. So the block's rows can share each filtered row.
inline void as_pillow(const Column& column, const int* needed, const int* down, Filtered* filtered, Levels (&totals)[4]) {
  const int end = __ldg(needed + 1), taps = __ldg(down + 1);
  for (int first = __ldg(needed); first < end; first += HELD) {
    const int held = min(end - first, HELD);
    for (int top = threadIdx.x / 32 * ROWS; top < held; top += BAND) {
      Levels sums[ROWS];
      filter_across(column, first + top, end - 1, sums);
      UNROLL for (int y = 0; y < ROWS; y++) filtered[top + y].pixels[threadIdx.x % 32] = column.taps ? packed(sums[y]) : BAR;
    }
    __syncthreads();
    const int top = __ldg(down) - first, bottom = min(top + taps, held);
    _Pragma("unroll 1") for (int y = top < 0 ? 0 : top; y < bottom; y++) filter_down(filtered[y], __ldg(down + 2 + y - top), totals);
    __syncthreads();
  }
  UNROLL for (int x = 0; x < 4; x++) {
    UNROLL for (int c = 0; c < 3; c++) totals[x].of[c] += taps ? 0 : FILL << WEIGHT_BITS;
  }
}

// Channel `c` of the input, for one pixel.
inline float normalised(const Levels& total, bool blue_first, int c) {
  const int first = level(total.of[0]), last = level(total.of[2]);
  const int rgb[3] = {blue_first ? last : first, level(total.of[1]), blue_first ? first : last};
  const int luma = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
  const float mean[3] = {MEAN0, MEAN1, MEAN2}, scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
  return ((DEPTH == 1 ? luma : rgb[BGR ? 2 - c : c]) - mean[c]) * scale[c];
}

KERNEL {
  __shared__ Filtered filtered[HELD];
  const Header header = *(const Header*)args.pointer[1];
  const int band = blockIdx.x / ceil_div(WIDTH, 32), left = blockIdx.x % ceil_div(WIDTH, 32) * 32;
  const int* columns = (const int*)(args.pointer[1] + sizeof(Header));
  const int* across = columns + min(left + threadIdx.x % 32, WIDTH - 1), * rows = columns + WIDTH * header.across_length;
  const Column column = {(const unsigned*)args.pointer[0], __ldg(across) * header.pixel_bytes, header.stride, header.pixel_bytes, __ldg(across + WIDTH), across + 2 * WIDTH};
  const auto down = [&](int row) { return rows + min(band * BAND + row, HEIGHT - 1) * header.down_length; };

  Levels totals[4];
  UNROLL for (int n = 0; n < 4; n++) totals[n] = {{HALF, HALF, HALF}};
  if (OPENCV) {
    UNROLL for (int n = 0; n < ROWS; n++) {
      const int row = threadIdx.x / 32 * ROWS + n;
      filtered[row].pixels[threadIdx.x % 32] = opencv_pixel(column, down(row));
    }
    __syncthreads();
    filter_down(filtered[threadIdx.x / 8], 1 << WEIGHT_BITS, totals);
  } else {
    as_pillow(column, rows + HEIGHT * header.down_length + 2 * band, down(threadIdx.x / 8), filtered, totals);
  }

  typedef Tensor<2, 4, WIDTH % 4 ? 1 : 4, CHANNEL_STEP, WIDTH * PIXEL_STEP, PIXEL_STEP, 0, 0, 0, 0, 0> Input;
  constexpr int V = WIDTH % 4 ? 1 : 4;
  const int x = left + threadIdx.x % 8 * 4, y = band * BAND + threadIdx.x / 8;
  UNROLL for (int first = 0; first < 4; first += V) {
    if (x + first >= WIDTH || y >= HEIGHT) return;
    UNROLL for (int c = 0; c < DEPTH; c++) {
      Vec<V> values;
      UNROLL for (int l = 0; l < V; l++) values.v[l] = normalised(totals[first + l], header.blue_first, c);
      Input::store<2, V>(args, At{{c, y, x + first}}, values);
    }
  }
}
