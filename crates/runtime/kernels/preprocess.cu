// From 8-bit RGB of any size to the network's input, bit for bit as the CPU does it.
//
// The tables start with the picture's width and height, and the length of an entry across and
// down. Entries follow for each column, then each row: first pixel, pixel count, weights.

inline int level(int sum) { return least(sum >> WEIGHT_BITS, 255); }

KERNEL {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= WIDTH * HEIGHT) return;
  const unsigned char* picture = (const unsigned char*)args.pointer[0];
  const int* tables = (const int*)args.pointer[1];
  const int* across = tables + 4 + index % WIDTH * tables[2];
  const int* down = tables + 4 + WIDTH * tables[2] + index / WIDTH * tables[3];

  constexpr int HALF = 1 << (WEIGHT_BITS - 1);
  const int columns = across[1], rows = down[1], width = tables[0];
  const unsigned char* corner = picture + 3 * (down[0] * width + across[0]);
  int total[3] = {HALF, HALF, HALF};
  for (int y = 0; y < rows; y++) {
    int line[3] = {HALF, HALF, HALF};
    _Pragma("unroll 4") for (int x = 0; x < columns; x++) {
      UNROLL for (int c = 0; c < 3; c++) line[c] += __ldg(across + 2 + x) * __ldg(corner + 3 * (y * width + x) + c);
    }
    UNROLL for (int c = 0; c < 3; c++) total[c] += __ldg(down + 2 + y) * level(line[c]);
  }

  const int luma = (level(total[0]) * 19595 + level(total[1]) * 38470 + level(total[2]) * 7471 + 0x8000) >> 16;
  const float mean[3] = {MEAN0, MEAN1, MEAN2}, deviation[3] = {STD0, STD1, STD2};
  UNROLL for (int c = 0; c < DEPTH; c++) {
    const int value = DEPTH == 1 ? luma : level(total[BGR ? 2 - c : c]);
    ((float*)args.pointer[2])[c * CHANNEL_STEP + index * PIXEL_STEP] = (value - mean[c]) / deviation[c];
  }
}
