// For each cell between four of the output's POSITIONS, the class that wins all of it, or else -1 and the
// classes that could be the best somewhere in it, as WORDS of bits. They follow the leaders in the scratch memory.
//
// Scores are interpolated linearly. So a class that is below the mean of the corners' leaders at all four
// corners is below it everywhere between, and one of those leaders is above it.

KERNEL {
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= POSITIONS) return;
  const int right = cell % WIDTH < WIDTH - 1, below = cell + WIDTH < POSITIONS ? WIDTH : 0;
  const int corners[4] = {cell, cell + right, cell + below, cell + below + right};
  const float* scores[4];
  int leaders[4];
  UNROLL for (int k = 0; k < 4; k++) {
    scores[k] = (const float*)args.pointer[4] + corners[k] * PIXEL_STEP;
    leaders[k] = __ldg((const int*)args.pointer[3] + corners[k]);
  }
  bool is_won = true;
  UNROLL for (int k = 0; k < 4; k++) {
    is_won &= leaders[k] == leaders[0] && (!MULTILABEL || __ldg(scores[k] + leaders[0] * CHANNEL_STEP) > THRESHOLD);
  }
  ((int*)args.pointer[3])[POSITIONS + cell] = is_won ? leaders[0] : -1;
  if (is_won) return;
  unsigned* words = (unsigned*)args.pointer[3] + 2 * POSITIONS + cell;
  float bar[4];
  UNROLL for (int k = 0; k < 4; k++) {
    const auto quarter = [&](int leader) { return 0.25f * __ldg(scores[k] + leaders[leader] * CHANNEL_STEP); };
    bar[k] = (quarter(0) + quarter(1)) + (quarter(2) + quarter(3));
  }
  _Pragma("unroll 1") for (int word = 0; word < WORDS; word++) {
    unsigned bits = 0;
    UNROLL for (int bit = 0; bit < min(DEPTH, 32); bit++) {
      if (32 * word + bit >= DEPTH) break;
      bool is_below = true;
      UNROLL for (int k = 0; k < 4; k++) is_below &= __ldg(scores[k] + (32 * word + bit) * CHANNEL_STEP) < bar[k];
      bits |= unsigned(!is_below) << bit;
    }
    words[word * POSITIONS] = bits;
  }
}
