// Measures peak fp16 arithmetic: a loop of nothing but multiply-adds.
//
// Generated constants:
//   BY_MMA, BY_WMMA, BY_HALF2   one of these macros is defined, and selects the instruction
//   CHAINS                      a warp's independent accumulators, which hide the instruction's latency
//   ROUNDS                      the multiply-adds into each accumulator

KERNEL {
  // The operands vary, since zeros would take less power and so run at a higher clock.
  const unsigned a = 0x3c003800 ^ threadIdx.x * 0x80918037u & 0x83ff83ff;
  const unsigned b = 0x2c002800 ^ threadIdx.x * 0x807b8055u & 0x83ff83ff;
  float acc[CHAINS][8] = {};
  UNROLL_BY(8) for (int round = 0; round < ROUNDS; round++) {
    UNROLL for (int chain = 0; chain < CHAINS; chain++) {
#if defined(BY_MMA)
      mma((float (&)[4])acc[chain], {a, b, a, b}, b, a);
#elif defined(BY_WMMA)
      wmma_mma(acc[chain], {a, b, a, b, a, b, a, b}, {b, a, b, a, b, a, b, a});
#else
      acc[chain][0] = __uint_as_float(fma_half2(a + chain, b, __float_as_uint(acc[chain][0])));
#endif
    }
  }
  // Storing the total keeps the compiler from removing the loop.
  float total = 0.0f;
  UNROLL for (int i = 0; i < 8 * CHAINS; i++) total += acc[i / 8][i % 8];
  *(float*)args.pointer[1] = total;
}
