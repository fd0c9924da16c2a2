// From scores to a class for each pixel of the picture: enlarged bilinearly first, then the best.
//
// The tables start with the picture's width and height. An entry follows for each column, then
// each row. The grid is fixed and strides over the picture, so one recording serves every size.

struct Between { int low, high; float fraction; };  // `low` is negative where a crop cut the pixel off

KERNEL {
  const float* scores = (const float*)args.pointer[0];
  const int* tables = (const int*)args.pointer[1];
  const int width = tables[0], height = tables[1];
  const Between* entries = (const Between*)(tables + 2);
  for (int index = blockIdx.x * THREADS + threadIdx.x; index < width * height; index += gridDim.x * THREADS) {
    const Between column = entries[index % width], row = entries[width + index / width];
    int best = 0xffff;
    if (column.low >= 0 && row.low >= 0) {
      const auto corner = [&](int y, int x) { return scores + (y * WIDTH + x) * PIXEL_STEP; };
      const float *a = corner(row.low, column.low), *b = corner(row.high, column.low);
      const float *c = corner(row.low, column.high), *d = corner(row.high, column.high);
      float peak = -infinity(), poison = 0.0f;
      best = 0;
      _Pragma("unroll 8") for (int channel = 0; channel < DEPTH; channel++) {
        const int at = channel * CHANNEL_STEP;
        const float left = __ldg(a + at) + (__ldg(b + at) - __ldg(a + at)) * row.fraction;
        const float right = __ldg(c + at) + (__ldg(d + at) - __ldg(c + at)) * row.fraction;
        const float score = left + (right - left) * column.fraction;
        poison += score * 0.0f;
        if (score > peak) peak = score, best = channel;
      }
      if (DEPTH == 1) best = IDS ? (int)(peak + 0.5f) : peak > THRESHOLD;
      // The host then reads the scores itself, to say what is wrong with them.
      if (poison != 0.0f || (IDS && (peak < 0.0f || best >= CLASSES))) *(int*)args.pointer[3] = 1;
    }
    if (WIDE) ((unsigned short*)args.pointer[2])[index] = best;
    else ((unsigned char*)args.pointer[2])[index] = best;
  }
}
