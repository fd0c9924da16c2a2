// Measures memory bandwidth: copies from the first pointer to the second, once for each row of the grid.
// The loads bypass the L1 cache.
//
// Generated constants:
//   WORDS   the length of the copy, in words of 16 bytes

KERNEL {
  const uint4* from = (const uint4*)args.pointer[0];
  uint4* to = (uint4*)args.pointer[1];
  const int stride = gridDim.x * THREADS;
  for (int first = blockIdx.x * THREADS + threadIdx.x; first < WORDS; first += 4 * stride) {
    uint4 words[4];
    UNROLL for (int i = 0; i < 4; i++) words[i] = load_bypassing_l1(from + min(first + i * stride, WORDS - 1));
    UNROLL for (int i = 0; i < 4; i++) {
      store_if((char*)(to + first + i * stride), first + i * stride < WORDS, words[i]);
    }
  }
}
