// From scores to a class for each pixel of the picture: enlarged first, then the best of its cell's rivals.
// A thread takes RUN pixels down one column, and more of them where the output's few rows make its cells tall.

constexpr int RUN = POSITIONS / WIDTH <= 48 ? 8 : 4, NO_CLASS = 0xffff;

inline int of_one_channel(const Args& args, const Pixel& pixel) {
  const float score = pixel.value(0);
  const int id = IDS ? (int)(score + 0.5f) : score > THRESHOLD;
  if (score * 0.0f != 0.0f || (IDS && (score < 0.0f || id >= CLASSES))) report_fault(args);
  return id;
}

// Gives the pixels from `first` on their classes, as if all lay in that one's cell and read its scores.
inline void contest(const Args& args, const Pixel& pixel, const Between (&rows)[RUN], int first, int (&best)[RUN]) {
  const unsigned* words = (const unsigned*)args.pointer[3] + 2 * POSITIONS + pixel.cell();
  float peak[RUN];
  UNROLL for (int n = first; n < RUN; n++) peak[n] = MULTILABEL ? THRESHOLD : -infinity(), best[n] = MULTILABEL ? NO_CLASS : 0;
  _Pragma("unroll 1") for (int word = 0; word < WORDS; word++) {
    for (unsigned bits = __ldg(words + word * POSITIONS); bits; bits &= bits - 1) {
      const int channel = 32 * word + __ffs(bits) - 1;
      const Slope slope = pixel.slope(channel);
      UNROLL for (int n = first; n < RUN; n++) {
        const float score = slope.at(rows[n].fraction);
        if (score > peak[n]) peak[n] = score, best[n] = channel;
      }
    }
  }
}

KERNEL {
  const Table& table = table_of(args);
  const unsigned width = table.width, height = table.height;
  for (unsigned item = blockIdx.x * THREADS + threadIdx.x; item < (height + RUN - 1) / RUN * width; item += gridDim.x * THREADS) {
    const unsigned x = item % width, top = item / width * RUN;
    Between rows[RUN];
    UNROLL for (int n = 0; n < RUN; n++) rows[n] = table.row(min(top + n, height - 1));
    Pixel pixel = {table.column(x), rows[0], (const float*)args.pointer[4]};
    int best[RUN], winners[RUN];
    UNROLL for (int n = 0; n < RUN; n++) {
      pixel.row = rows[n];
      winners[n] = DEPTH > 1 && pixel.seen() ? __ldg((const int*)args.pointer[3] + POSITIONS + pixel.cell()) : NO_CLASS;
    }
    UNROLL for (int n = 0; n < RUN; n++) {
      pixel.row = rows[n];
      if (DEPTH == 1 && pixel.seen()) best[n] = of_one_channel(args, pixel);
      else if (winners[n] >= 0) best[n] = winners[n];
      else if (n == 0 || rows[n].low != rows[n - 1].low || rows[n].high != rows[n - 1].high) contest(args, pixel, rows, n, best);
    }
    UNROLL for (int n = 0; n < RUN; n++) {
      if (top + n >= height) break;
      if (WIDE) ((unsigned short*)args.pointer[1])[(top + n) * width + x] = best[n];
      else ((unsigned char*)args.pointer[1])[(top + n) * width + x] = best[n];
    }
  }
}
