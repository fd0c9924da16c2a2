// What conv_tiled.cu and matmul_tiled.cu share: one thread's 4 by 4 tile of a GEMM without tensor cores.
//
// Generated constants:
//   HALF2   whether a 32-bit word of an operand holds two fp16 elements that are adjacent along K, and not one float

constexpr int K_PER_WORD = HALF2 ? 2 : 1;
// The length of a K tile, in words.
constexpr int TILE_WORDS = 16;

// Adds the outer product of the four words at `a_words` and the four at `b_words` to the accumulators.
// With HALF2 it adds to `half2_acc`, and otherwise to `acc`.
inline void add_outer_product(float (&acc)[4][4], unsigned (&half2_acc)[4][4], const unsigned* a_words,
                              const unsigned* b_words) {
  const uint4 a4 = *(const uint4*)a_words;
  const uint4 b4 = *(const uint4*)b_words;
  const unsigned a[4] = {a4.x, a4.y, a4.z, a4.w};
  const unsigned b[4] = {b4.x, b4.y, b4.z, b4.w};
  UNROLL for (int m = 0; m < 4; m++) {
    UNROLL for (int n = 0; n < 4; n++) {
      if (HALF2) half2_acc[m][n] = fma_half2(a[m], b[n], half2_acc[m][n]);
      else acc[m][n] += __uint_as_float(a[m]) * __uint_as_float(b[n]);
    }
  }
}

// Adds both numbers of each half2 accumulator to the fp32 accumulator, and resets the half2 one.
// That keeps the fp16 sums short, and so their rounding error small.
inline void flush_half2(float (&acc)[4][4], unsigned (&half2_acc)[4][4]) {
  UNROLL for (int m = 0; m < 4; m++) {
    UNROLL for (int n = 0; n < 4; n++) {
      acc[m][n] += half_to_float(half2_acc[m][n] & 0xffff) + half_to_float(half2_acc[m][n] >> 16);
      half2_acc[m][n] = 0;
    }
  }
}
