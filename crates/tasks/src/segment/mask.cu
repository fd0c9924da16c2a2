// From scores to a class for each pixel of the picture: enlarged first, then the best of its cell's rivals.
// A thread takes RUN pixels down one column.

constexpr int RUN = 4, NO_CLASS = 0xffff;

inline int of_one_channel(const Args& args, const Pixel& pixel) {
  const float score = pixel.value(0);
  const int id = IDS ? (int)(score + 0.5f) : score > THRESHOLD;
  if (score * 0.0f != 0.0f || (IDS && (score < 0.0f || id >= CLASSES))) report_fault(args);
  return id;
}

// The classes of N pixels that lie in one cell, and so read the same scores.
template <int N> inline void classes_of(const Args& args, const Pixel& first, const Between* rows, int* best) {
  const unsigned* words = (const unsigned*)args.pointer[3] + POSITIONS + first.row.low * WIDTH + first.column.low;
  float peak[N];
  UNROLL for (int n = 0; n < N; n++) peak[n] = -infinity(), best[n] = 0;
  _Pragma("unroll 1") for (int word = 0; word < WORDS; word++) {
    for (unsigned bits = __ldg(words + word * POSITIONS); bits; bits &= bits - 1) {
      const int channel = 32 * word + __ffs(bits) - 1;
      const Corners corners = first.corners(channel);
      UNROLL for (int n = 0; n < N; n++) {
        const float score = corners.at(rows[n].fraction, first.column.fraction);
        if (score > peak[n]) peak[n] = score, best[n] = channel;
      }
    }
  }
  UNROLL for (int n = 0; n < N; n++) best[n] = MULTILABEL && !(peak[n] > THRESHOLD) ? NO_CLASS : best[n];
}

KERNEL {
  const Table& table = table_of(args);
  const unsigned width = table.width, height = table.height;
  for (unsigned item = blockIdx.x * THREADS + threadIdx.x; item < (height + RUN - 1) / RUN * width; item += gridDim.x * THREADS) {
    const unsigned x = item % width, top = item / width * RUN;
    Between rows[RUN];
    UNROLL for (int n = 0; n < RUN; n++) rows[n] = table.row(min(top + n, height - 1));
    Pixel pixel = {table.column(x), rows[0], (const float*)args.pointer[4]};
    int best[RUN];
    if (DEPTH > 1 && pixel.seen() && rows[0].low == rows[RUN - 1].low && rows[0].high == rows[RUN - 1].high) {
      classes_of<RUN>(args, pixel, rows, best);
    } else {
      UNROLL for (int n = 0; n < RUN; n++) {
        pixel.row = rows[n];
        if (!pixel.seen()) best[n] = NO_CLASS;
        else if (DEPTH == 1) best[n] = of_one_channel(args, pixel);
        else classes_of<1>(args, pixel, rows + n, best + n);
      }
    }
    UNROLL for (int n = 0; n < RUN; n++) {
      if (top + n >= height) break;
      if (WIDE) ((unsigned short*)args.pointer[1])[(top + n) * width + x] = best[n];
      else ((unsigned char*)args.pointer[1])[(top + n) * width + x] = best[n];
    }
  }
}
