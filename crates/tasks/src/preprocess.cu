// From 8-bit pixels of any size to the network's input, with the very grey levels that the CPU gives.
//
// The table starts with a `Header`. Each of the input's columns and rows has a filter: its first pixel, the
// number of its pixels, and their weights. A letterbox's bars have none. The columns' filters are interleaved,
// so that a warp reads them at once. The rows' follow one by one, and then the frame's rows that each band needs.
//
// A block makes 32 columns of a band of BAND rows, and each of its warps makes ROWS of those.

struct Header {
  int stride, pixel_bytes, blue_first;  // of the frame
  int across_length, down_length;       // of a filter
};

constexpr int HALF = 1 << (WEIGHT_BITS - 1), WARPS = THREADS / 32, ROWS = BAND / WARPS;

struct Levels { int of[3]; };

// A column's filter, and the frame's first pixel under it.
struct Column { const unsigned char* pixels; int stride, taps; const int* weights; };

// A block's part of a row that has been filtered across.
struct Filtered { unsigned char of[3][32]; };

// Only a filter with negative weights can leave the range.
inline int level(int sum) { return !BICUBIC ? sum >> WEIGHT_BITS : sum < 0 ? 0 : min(sum >> WEIGHT_BITS, 255); }

// The sums across N rows of the frame from `top` on, of each pixel's first three bytes. No row after `last` is read.
template <int BYTES, int N> inline void filter_rows(const Column& column, int top, int last, Levels (&sums)[N]) {
  UNROLL for (int y = 0; y < N; y++) sums[y] = OPENCV ? Levels{} : Levels{{HALF, HALF, HALF}};
  _Pragma("unroll 4") for (int x = 0; x < column.taps; x++) {
    const int weight = __ldg(column.weights + x * WIDTH);
    UNROLL for (int y = 0; y < N; y++) {
      const unsigned char* pixel = column.pixels + min(top + y, last) * column.stride + x * BYTES;
      UNROLL for (int c = 0; c < 3; c++) sums[y].of[c] += weight * __ldg(pixel + c % BYTES);
    }
  }
}

// OpenCV reads two rows at most, and cuts their products to 10 bits.
template <int BYTES> inline void as_opencv(const Column& column, const int* down, Levels& total) {
  const int top = __ldg(down), taps = __ldg(down + 1);
  if (taps == 0) return;
  Levels sums[2];
  filter_rows<BYTES>(column, top, top + taps - 1, sums);
  UNROLL for (int y = 0; y < 2; y++) {
    const int weight = y < taps ? __ldg(down + 2 + y) : 0;
    UNROLL for (int c = 0; c < 3; c++) total.of[c] += (weight * (sums[y].of[c] >> 4)) >> 16 << (WEIGHT_BITS - 2);
  }
}

// Pillow goes across first, and rounds to 8 bits. So the block's warps can share each filtered row.
template <int BYTES> inline void as_pillow(const Column& column, const int* band, const int* (&down)[ROWS], Filtered* filtered, Levels (&totals)[ROWS]) {
  const int lane = threadIdx.x % 32, end = __ldg(band + 1);
  for (int first = __ldg(band); first < end; first += 2 * BAND) {
    const int held = min(end - first, 2 * BAND);
    for (int top = threadIdx.x / 32 * ROWS; top < held; top += BAND) {
      Levels sums[ROWS];
      filter_rows<BYTES>(column, first + top, end - 1, sums);
      UNROLL for (int y = 0; y < ROWS; y++) {
        UNROLL for (int c = 0; c < 3; c++) filtered[top + y].of[c][lane] = level(sums[y].of[c]);
      }
    }
    __syncthreads();
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int top = __ldg(down[row]) - first, bottom = min(top + __ldg(down[row] + 1), held);
      _Pragma("unroll 1") for (int y = top < 0 ? 0 : top; y < bottom; y++) {
        const int weight = __ldg(down[row] + 2 + y - top);
        UNROLL for (int c = 0; c < 3; c++) totals[row].of[c] += weight * filtered[y].of[c][lane];
      }
    }
    __syncthreads();
  }
}

template <int BYTES> inline void resample(const Column& column, const int* band, const int* (&down)[ROWS], Filtered* filtered, Levels (&totals)[ROWS]) {
  if (!OPENCV) return as_pillow<BYTES>(column, band, down, filtered, totals);
  UNROLL for (int row = 0; row < ROWS; row++) as_opencv<BYTES>(column, down[row], totals[row]);
}

KERNEL {
  __shared__ Filtered filtered[2 * BAND];
  const Header header = *(const Header*)args.pointer[1];
  const int band = blockIdx.x / ceil_div(WIDTH, 32), x = blockIdx.x % ceil_div(WIDTH, 32) * 32 + threadIdx.x % 32;
  const int top = band * BAND + threadIdx.x / 32 * ROWS;
  const int* columns = (const int*)(args.pointer[1] + sizeof(Header));
  const int* across = columns + min(x, WIDTH - 1), * rows = columns + WIDTH * header.across_length;
  const Column column = {(const unsigned char*)args.pointer[0] + __ldg(across) * header.pixel_bytes, header.stride, __ldg(across + WIDTH), across + 2 * WIDTH};
  const int* down[ROWS];
  Levels totals[ROWS];
  UNROLL for (int row = 0; row < ROWS; row++) down[row] = rows + min(top + row, HEIGHT - 1) * header.down_length, totals[row] = {{HALF, HALF, HALF}};
  const int* needed = rows + HEIGHT * header.down_length + 2 * band;
  if (header.pixel_bytes == 3) resample<3>(column, needed, down, filtered, totals);
  else if (header.pixel_bytes == 4) resample<4>(column, needed, down, filtered, totals);
  else resample<1>(column, needed, down, filtered, totals);

  UNROLL for (int row = 0; row < ROWS; row++) {
    if (x >= WIDTH || top + row >= HEIGHT) return;
    const bool is_bar = column.taps == 0 || __ldg(down[row] + 1) == 0;
    int bytes[3];
    UNROLL for (int c = 0; c < 3; c++) bytes[c] = is_bar ? FILL : level(totals[row].of[c]);
    const int rgb[3] = {header.blue_first ? bytes[2] : bytes[0], bytes[1], header.blue_first ? bytes[0] : bytes[2]};
    const int luma = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
    const float mean[3] = {MEAN0, MEAN1, MEAN2}, scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
    UNROLL for (int c = 0; c < DEPTH; c++) {
      const int value = DEPTH == 1 ? luma : rgb[BGR ? 2 - c : c];
      ((float*)args.pointer[2])[c * CHANNEL_STEP + ((top + row) * WIDTH + x) * PIXEL_STEP] = (value - mean[c]) * scale[c];
    }
  }
}
