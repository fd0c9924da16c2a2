// Resizes and normalises an 8-bit frame of any size into the network's input, with exactly the CPU's grey levels.
//
// A block computes 32 columns of one band of rows. It first filters horizontally into shared memory, with a thread
// for each column. It then filters vertically, with a thread for every four adjacent pixels.
//
// The pointers are the frame, a table, and the network's input. The table holds:
//   1. A `Header`.
//   2. A filter for each column of the input. They are interleaved, so that a warp's loads coalesce.
//   3. A filter for each row of the input, one after another.
//   4. For each band, the first of the frame's rows that it reads, and the end of those rows.
// A filter is its first pixel in the frame, its number of taps, and its weights, padded with zeros to a multiple of
// TAPS_PER_LOAD. The filters of a letterbox's bars have no taps.
//
// Generated constants:
//   WIDTH, HEIGHT, CHANNELS         the size of the network's input
//   CHANNEL_STRIDE, PIXEL_STRIDE    its strides, in floats
//   BGR                             whether its channels are blue, green and red
//   MEAN0 .. MEAN2, STD0 .. STD2    each channel becomes (level - mean) / std
//   FILL                            the grey level of a letterbox's bars
//   BAND                            the rows of a band
//   TAPS_PER_LOAD                   the adjacent pixels of the frame that a thread loads at once
//   WEIGHT_BITS                     the fractional bits of the fixed-point weights
//   OPENCV                          whether to round as OpenCV's bilinear resize does, and not as Pillow does
//   BICUBIC                         whether the filters have negative weights

struct Header {
  int stride;       // the bytes from one row of the frame to the next
  int pixel_bytes;  // 1, 3 or 4
  int blue_first;   // whether the frame's pixels start with blue
  int column_filter_length;  // in ints
  int row_filter_length;
};

// 0.5 in fixed point. An accumulator that starts from it is rounded to the nearest level.
constexpr int ROUNDING = 1 << (WEIGHT_BITS - 1);
// The rows that a warp filters horizontally at once.
constexpr int WARP_ROWS = BAND / (THREADS / 32);
// The horizontally filtered rows that shared memory holds.
constexpr int SHARED_ROWS = OPENCV ? BAND : 2 * BAND;
// A packed pixel of a letterbox's bars.
constexpr unsigned BAR_PIXEL = FILL * 0x010101;

// Fixed-point accumulators for the first three bytes of a pixel.
struct Accumulators { int channel[3]; };

// The horizontal filter of one column of the input, and the frame that it reads.
struct ColumnFilter {
  const unsigned* frame;
  int offset;  // of the first tap's pixel in a row, in bytes
  int stride;
  int pixel_bytes;
  int taps;
  const int* weights;  // WIDTH ints apart
};

// A block's 32 pixels of a horizontally filtered row, each packed into a word.
struct __align__(16) FilteredRow { unsigned pixels[32]; };

// Converts an accumulator to a grey level. Only a bicubic filter can leave the range from 0 to 255.
inline int to_level(int acc) {
  if (!BICUBIC) return acc >> WEIGHT_BITS;
  return acc < 0 ? 0 : min(acc >> WEIGHT_BITS, 255);
}

// Converts a pixel's accumulators to grey levels, and packs those into the low three bytes of a word.
inline unsigned pack_pixel(const Accumulators& acc) {
  return to_level(acc.channel[0]) | to_level(acc.channel[1]) << 8 | to_level(acc.channel[2]) << 16;
}

// The byte number `index` of an array of words that is held in registers.
inline int byte_of(const unsigned* words, int index) { return words[index / 4] >> index % 4 * 8 & 255; }

// Adds the taps of `filter` to `acc`, for N rows from `top` on of a frame with BYTES bytes in each pixel.
// Rows after `last_row` repeat that one.
// Loads limit this kernel, so it loads aligned words and extracts the pixels' bytes from them.
template <int BYTES, int N>
inline void add_taps(const ColumnFilter& filter, int top, int last_row, Accumulators (&acc)[N]) {
  constexpr int WORDS = ceil_div(TAPS_PER_LOAD * BYTES + 3, 4);
  NO_UNROLL for (int x = 0; x < filter.taps; x += TAPS_PER_LOAD) {
    int weights[TAPS_PER_LOAD];
    UNROLL for (int tap = 0; tap < TAPS_PER_LOAD; tap++) weights[tap] = __ldg(filter.weights + (x + tap) * WIDTH);
    UNROLL for (int y = 0; y < N; y++) {
      const unsigned offset = min(top + y, last_row) * filter.stride + filter.offset + x * BYTES;
      unsigned words[WORDS + 1] = {};
      UNROLL for (int w = 0; w < WORDS; w++) words[w] = __ldg(filter.frame + offset / 4 + w);
      UNROLL for (int w = 0; w < WORDS; w++) words[w] = __funnelshift_r(words[w], words[w + 1], 8 * offset);
      UNROLL for (int tap = 0; tap < (OPENCV ? 2 : TAPS_PER_LOAD); tap++) {
        UNROLL for (int c = 0; c < 3; c++) acc[y].channel[c] += weights[tap] * byte_of(words, tap * BYTES + c % BYTES);
      }
    }
  }
}

// Sets `acc` to the results of one column's `filter` for N rows of the frame from `top` on.
// No row after `last_row` is read.
template <int N>
inline void filter_horizontally(const ColumnFilter& filter, int top, int last_row, Accumulators (&acc)[N]) {
  UNROLL for (int y = 0; y < N; y++) acc[y] = OPENCV ? Accumulators{} : Accumulators{{ROUNDING, ROUNDING, ROUNDING}};
  if (filter.pixel_bytes == 3) add_taps<3>(filter, top, last_row, acc);
  else if (filter.pixel_bytes == 4) add_taps<4>(filter, top, last_row, acc);
  else add_taps<1>(filter, top, last_row, acc);
}

// One tap of the vertical filter: adds this thread's four pixels of `row`, times `weight`, to `acc`.
inline void add_row(const FilteredRow& row, int weight, Accumulators (&acc)[4]) {
  const uint4 pixels = ((const uint4*)row.pixels)[threadIdx.x % 8];
  const unsigned words[4] = {pixels.x, pixels.y, pixels.z, pixels.w};
  UNROLL for (int x = 0; x < 4; x++) {
    UNROLL for (int c = 0; c < 3; c++) acc[x].channel[c] += weight * byte_of(words, 4 * x + c);
  }
}

// Computes one packed pixel as OpenCV does: from at most two rows, each of whose products is cut to 10 bits.
inline unsigned opencv_pixel(const ColumnFilter& column_filter, const int* row_filter) {
  const int top = __ldg(row_filter);
  const int taps = __ldg(row_filter + 1);
  if (taps == 0 || column_filter.taps == 0) return BAR_PIXEL;
  Accumulators rows[2];
  Accumulators acc = {{ROUNDING, ROUNDING, ROUNDING}};
  filter_horizontally(column_filter, top, top + taps - 1, rows);
  UNROLL for (int y = 0; y < 2; y++) {
    UNROLL for (int c = 0; c < 3; c++) {
      const int product = (__ldg(row_filter + 2 + y) * (rows[y].channel[c] >> 4)) >> 16;
      acc.channel[c] += product << (WEIGHT_BITS - 2);
    }
  }
  return pack_pixel(acc);
}

// Adds this thread's four pixels to `acc`, as Pillow computes them. The whole block must call this.
// Pillow rounds to 8 bits after the horizontal pass, so all rows of the band can use the same `filtered` rows.
// `band_rows` points to the first of the frame's rows that the band reads, and the end of those rows.
inline void pillow_pixels(const ColumnFilter& column_filter, const int* band_rows, const int* row_filter,
                          FilteredRow* filtered, Accumulators (&acc)[4]) {
  const int end_row = __ldg(band_rows + 1);
  const int taps = __ldg(row_filter + 1);
  for (int first_row = __ldg(band_rows); first_row < end_row; first_row += SHARED_ROWS) {
    const int count = min(end_row - first_row, SHARED_ROWS);
    for (int top = threadIdx.x / 32 * WARP_ROWS; top < count; top += BAND) {
      Accumulators rows[WARP_ROWS];
      filter_horizontally(column_filter, first_row + top, end_row - 1, rows);
      UNROLL for (int y = 0; y < WARP_ROWS; y++) {
        filtered[top + y].pixels[threadIdx.x % 32] = column_filter.taps ? pack_pixel(rows[y]) : BAR_PIXEL;
      }
    }
    __syncthreads();
    // The vertical filter's taps, as far as they lie in `filtered`.
    const int top = __ldg(row_filter) - first_row;
    const int bottom = min(top + taps, count);
    NO_UNROLL for (int y = top < 0 ? 0 : top; y < bottom; y++) {
      add_row(filtered[y], __ldg(row_filter + 2 + y - top), acc);
    }
    __syncthreads();
  }
  // A row with no taps is part of a bar.
  UNROLL for (int x = 0; x < 4; x++) {
    UNROLL for (int c = 0; c < 3; c++) acc[x].channel[c] += taps ? 0 : FILL << WEIGHT_BITS;
  }
}

// The value of channel `c` of the network's input, for the pixel whose accumulators are `acc`.
inline float normalised(const Accumulators& acc, bool blue_first, int c) {
  const int first = to_level(acc.channel[0]);
  const int last = to_level(acc.channel[2]);
  const int rgb[3] = {blue_first ? last : first, to_level(acc.channel[1]), blue_first ? first : last};
  const int luma = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
  const float mean[3] = {MEAN0, MEAN1, MEAN2};
  const float scale[3] = {1.0f / STD0, 1.0f / STD1, 1.0f / STD2};
  return ((CHANNELS == 1 ? luma : rgb[BGR ? 2 - c : c]) - mean[c]) * scale[c];
}

KERNEL {
  __shared__ FilteredRow filtered[SHARED_ROWS];
  const Header header = *(const Header*)args.pointer[1];
  const int band = blockIdx.x / ceil_div(WIDTH, 32);
  const int left = blockIdx.x % ceil_div(WIDTH, 32) * 32;
  const int* column_filters = (const int*)(args.pointer[1] + sizeof(Header));
  const int* column_entry = column_filters + min(left + threadIdx.x % 32, WIDTH - 1);
  const int* row_filters = column_filters + WIDTH * header.column_filter_length;
  const ColumnFilter column_filter = {
      (const unsigned*)args.pointer[0],
      __ldg(column_entry) * header.pixel_bytes,
      header.stride,
      header.pixel_bytes,
      __ldg(column_entry + WIDTH),
      column_entry + 2 * WIDTH,
  };
  const auto row_filter = [&](int row) {
    return row_filters + min(band * BAND + row, HEIGHT - 1) * header.row_filter_length;
  };

  Accumulators acc[4];
  UNROLL for (int n = 0; n < 4; n++) acc[n] = {{ROUNDING, ROUNDING, ROUNDING}};
  if (OPENCV) {
    UNROLL for (int n = 0; n < WARP_ROWS; n++) {
      const int row = threadIdx.x / 32 * WARP_ROWS + n;
      filtered[row].pixels[threadIdx.x % 32] = opencv_pixel(column_filter, row_filter(row));
    }
    __syncthreads();
    // The pixels are finished. A weight of 1 only hands each thread the four that it stores.
    add_row(filtered[threadIdx.x / 8], 1 << WEIGHT_BITS, acc);
  } else {
    const int* band_rows = row_filters + HEIGHT * header.row_filter_length + 2 * band;
    pillow_pixels(column_filter, band_rows, row_filter(threadIdx.x / 8), filtered, acc);
  }

  // The adjacent pixels that are stored at once.
  constexpr int V = WIDTH % 4 ? 1 : 4;
  typedef Tensor<2, 4, V, CHANNEL_STRIDE, WIDTH * PIXEL_STRIDE, PIXEL_STRIDE, 0, 0, 0, 0, 0> Input;
  const int x = left + threadIdx.x % 8 * 4;
  const int y = band * BAND + threadIdx.x / 8;
  UNROLL for (int first = 0; first < 4; first += V) {
    if (x + first >= WIDTH || y >= HEIGHT) return;
    UNROLL for (int c = 0; c < CHANNELS; c++) {
      Vec<V> values;
      UNROLL for (int l = 0; l < V; l++) values.v[l] = normalised(acc[first + l], header.blue_first, c);
      Input::store<2, V>(args, Coord{{c, y, x + first}}, values);
    }
  }
}
