// The instructions that CUDA C reaches only through headers, which a board may lack.
// Nothing here is newer than sm_87 (Orin), and all that is not marked assembles for sm_53 (Nano).
#ifdef __CUDA_ARCH__

#define SHARED_BYTES(name) extern __shared__ __align__(32) char name[]

inline float widen(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// The low or the high fp16 number of a pair.
inline float widen_one_of(unsigned pair, bool high) {
  float values[2];
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }" : "=f"(values[0]), "=f"(values[1]) : "r"(pair));
  return high ? values[1] : values[0];
}

inline unsigned short narrow(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline unsigned narrow_pair(float low, float high) {
  unsigned bits;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
  asm("mov.b32 %0, {%1, %2};" : "=r"(bits) : "h"(narrow(low)), "h"(narrow(high)));
#endif
  return bits;
}

// Hides how an address came about. The compiler then adds constants to it, and does not work each one out anew.
inline const char* opaque(const char* address) {
  asm("" : "+l"(address));
  return address;
}

// a * b + c on two fp16 numbers at once.
inline unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// One instruction, where `exp2f` takes several to keep results below fp32's normal range.
inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Likewise for a division, and right to the last bit but one.
inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Off by no more than rounding to fp16 would be. An Orin has an instruction for it.
inline float rough_tanh(float x) {
#if __CUDA_ARCH__ >= 800
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.0f - 2.0f * reciprocal(1.0f + power_of_two(x * 2.88539008f));
#endif
}

// x times its sigmoid, off by no more than rounding x to fp16 would be.
inline float rough_silu(float x) {
#if __CUDA_ARCH__ >= 800
  const float half = 0.5f * x;
  return half + half * rough_tanh(half);
#else
  return x * reciprocal(1.0f + power_of_two(x * -1.44269504f));
#endif
}

// Four numbers, rounded and clipped to INT8. Only an Orin's plans hold that type.
inline unsigned narrow_four(float a, float b, float c, float d) {
  unsigned bytes = 0;
#if __CUDA_ARCH__ >= 800
  asm("{ .reg .s32 a, b, c, d, high; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat.s8.s32.b32 high, d, c, 0;"
      "  cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.pack.sat.s8.s32.b32 %0, b, a, high; }" : "=r"(bytes) : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
  return bytes;
}

// Stores that happen only if `valid`, without a branch. The compiler would move the loads that a value needs
// into such a branch, where each waits for the last.
#define IF_VALID(instruction) "{ .reg .pred valid; setp.ne.s32 valid, %1, 0; @valid " instruction "; }"

inline void store_if(char* to, bool valid, unsigned char bits) {
  asm volatile(IF_VALID("st.global.b8 [%0], %2") ::"l"(to), "r"(int(valid)), "h"((unsigned short)bits));
}

inline void store_if(char* to, bool valid, unsigned short bits) {
  asm volatile(IF_VALID("st.global.b16 [%0], %2") ::"l"(to), "r"(int(valid)), "h"(bits));
}

inline void store_if(char* to, bool valid, unsigned bits) {
  asm volatile(IF_VALID("st.global.b32 [%0], %2") ::"l"(to), "r"(int(valid)), "r"(bits));
}

inline void store_if(char* to, bool valid, uint2 bits) {
  asm volatile(IF_VALID("st.global.v2.b32 [%0], {%2, %3}") ::"l"(to), "r"(int(valid)), "r"(bits.x), "r"(bits.y));
}

inline void store_if(char* to, bool valid, uint4 bits) {
  asm volatile(IF_VALID("st.global.v4.b32 [%0], {%2, %3, %4, %5}") ::"l"(to), "r"(int(valid)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

// Asks for the line at `address` to be brought into the L2 cache.
inline void prefetch_if(const void* address, bool valid) {
  asm volatile(IF_VALID("prefetch.global.L2 [%0]") ::"l"(address), "r"(int(valid)));
}

// Reads what another block of this launch wrote, past this multiprocessor's own cache.
inline float load_fresh(const float* from) {
  float value;
  asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(from) : "memory");
  return value;
}

inline uint4 load_fresh(const uint4* from) {
  uint4 word;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(from));
  return word;
}

#if __CUDA_ARCH__ >= 700
// Squares are 16x16 matrices that a warp holds in an order of the GPU's own. In shared memory each line
// starts on 32 bytes, `pitch` elements after the last. A right operand has a line for each column.
#define EIGHT(kind, of) kind(of[0]), kind(of[1]), kind(of[2]), kind(of[3]), kind(of[4]), kind(of[5]), kind(of[6]), kind(of[7])

// NVRTC 10.2 has no `__cvta_generic_to_shared`.
inline unsigned long long in_shared(const void* pointer) {
  unsigned long long address;
  asm("cvta.to.shared.u64 %0, %1;" : "=l"(address) : "l"(pointer));
  return address;
}

inline void load_left_square(unsigned (&to)[8], const unsigned short* from, int pitch) {
  asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
               : EIGHT("=r", to) : "l"(in_shared(from)), "r"(pitch) : "memory");
}

inline void load_right_square(unsigned (&to)[8], const unsigned short* from, int pitch) {
  asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.shared.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
               : EIGHT("=r", to) : "l"(in_shared(from)), "r"(pitch) : "memory");
}

inline void multiply_squares(float (&sums)[8], const unsigned (&a)[8], const unsigned (&b)[8]) {
  asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11, %12, %13, %14, %15},"
               " {%16, %17, %18, %19, %20, %21, %22, %23}, {%0, %1, %2, %3, %4, %5, %6, %7};"
               : EIGHT("+f", sums) : EIGHT("r", a), EIGHT("r", b));
}

inline void store_square(float* to, int pitch, const float (&sums)[8]) {
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, %9;"
               :: EIGHT("f", sums), "l"(in_shared(to)), "r"(pitch) : "memory");
}
#endif

#if __CUDA_ARCH__ >= 800
// As in prelude.cu, but in one instruction.
inline float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline unsigned larger_pair(unsigned a, unsigned b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

inline unsigned smaller_pair(unsigned a, unsigned b) {
  asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Starts copying BYTES to shared memory, or zeros unless `valid`. Only copies of 16 can pass by L1.
template <int BYTES>
inline void copy_async(void* to, const void* from, bool valid) {
  const unsigned at = (unsigned)__cvta_generic_to_shared(to);
  const int size = valid ? BYTES : 0;
  if (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at), "l"(from), "r"(size));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(at), "l"(from), "n"(BYTES), "r"(size));
  }
}

inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most PENDING of this thread's groups of copies are in flight.
template <int PENDING>
inline void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four 8x8 fp16 matrices. Each lane of the warp names one row.
inline void load_matrices(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((unsigned)__cvta_generic_to_shared(row)));
}

// The same, with each matrix transposed.
inline void load_turned_matrices(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((unsigned)__cvta_generic_to_shared(row)));
}

// Adds a 16x16 times a 16x8 fp16 matrix to fp32 sums, across the warp.
inline void multiply_matrices(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The same for INT8. Two terms lie wherever one fp16 term does, so the matrices are 16x32 and 32x8.
inline void multiply_matrices(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#endif
