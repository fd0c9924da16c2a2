// Nothing but products of fp16 numbers, by the instruction that BY_MMA, BY_WMMA or BY_HALF2 names.
// Each warp adds ROUNDS products to each of CHAINS sums, which do not wait for one another.

KERNEL {
  // The operands vary, since zeros would take less power and so run at a higher clock.
  const unsigned a = 0x3c003800 ^ threadIdx.x * 0x80918037u & 0x83ff83ff;
  const unsigned b = 0x2c002800 ^ threadIdx.x * 0x807b8055u & 0x83ff83ff;
  float sums[CHAINS][8] = {};
  _Pragma("unroll 8") for (int round = 0; round < ROUNDS; round++) {
    UNROLL for (int chain = 0; chain < CHAINS; chain++) {
#if defined(BY_MMA)
      multiply_matrices((float (&)[4])sums[chain], {a, b, a, b}, b, a);
#elif defined(BY_WMMA)
      multiply_squares(sums[chain], {a, b, a, b, a, b, a, b}, {b, a, b, a, b, a, b, a});
#else
      sums[chain][0] = __uint_as_float(fma_pair(a + chain, b, __float_as_uint(sums[chain][0])));
#endif
    }
  }
  float total = 0.0f;
  UNROLL for (int i = 0; i < 8 * CHAINS; i++) total += sums[i / 8][i % 8];
  *(float*)args.pointer[1] = total;
}
