// PTX instructions that CUDA C reaches only through headers, which a board may lack.
// Nothing here is newer than sm_87 (Orin), and all that has no `#if` assembles for sm_53 (Nano).
// The emulated GPU has its own version of these functions, in tests/emulator/shim.h.
//
// An fp16 number is passed as its 16 bits. A half2 is two fp16 numbers in one 32-bit word.
#ifdef __CUDA_ARCH__

// Declares `name` as the block's dynamic shared memory.
#define SHARED_BYTES(name) extern __shared__ __align__(32) char name[]

// Converts fp16 to fp32.
inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Converts the low or the high number of a half2 to fp32.
inline float half2_element(unsigned pair, bool high) {
  float values[2];
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(values[0]), "=f"(values[1])
      : "r"(pair));
  return high ? values[1] : values[0];
}

// Rounds fp32 to the nearest fp16 number.
inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Rounds two fp32 numbers to fp16, and packs them into a half2.
inline unsigned floats_to_half2(float low, float high) {
  unsigned bits;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
  asm("mov.b32 %0, {%1, %2};" : "=r"(bits) : "h"(float_to_half(low)), "h"(float_to_half(high)));
#endif
  return bits;
}

// Returns `address`, but hides from the optimiser how it was computed.
// Nearby addresses then become this register plus a constant, and are not each computed from scratch.
inline const char* opaque(const char* address) {
  asm("" : "+l"(address));
  return address;
}

// Computes a * b + c on half2 operands.
inline unsigned fma_half2(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// 2^x in one instruction. `exp2f` takes several, because it keeps subnormal results.
inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// 1/x in one instruction, with an error of at most 1 ulp. Subnormal numbers are flushed to zero.
inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// tanh(x), with no more error than rounding to fp16 has. On an Orin it is one instruction.
inline float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 800
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.0f - 2.0f * fast_reciprocal(1.0f + fast_exp2(x * 2.88539008f));
#endif
}

// x * sigmoid(x), with no more error than rounding x to fp16 has.
inline float fast_silu(float x) {
#if __CUDA_ARCH__ >= 800
  const float half = 0.5f * x;
  return half + half * fast_tanh(half);
#else
  return x * fast_reciprocal(1.0f + fast_exp2(x * -1.44269504f));
#endif
}

// Rounds and saturates four numbers to INT8, and packs them with `a` in the lowest byte.
// Before sm_80 it returns 0: only an Orin's plans have INT8 tensors.
inline unsigned floats_to_int8x4(float a, float b, float c, float d) {
  unsigned bytes = 0;
#if __CUDA_ARCH__ >= 800
  asm("{ .reg .s32 a, b, c, d, high;"
      " cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat.s8.s32.b32 high, d, c, 0;"
      "  cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.pack.sat.s8.s32.b32 %0, b, a, high; }"
      : "=r"(bytes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
  return bytes;
}

// Predicates a PTX instruction on the operand %1.
#define IF_VALID(instruction) "{ .reg .pred valid; setp.ne.s32 valid, %1, 0; @valid " instruction "; }"

// Each `store_if` is a predicated store of 1 to 16 bytes to global memory.
// With a branch instead, the compiler would sink the value's loads into the branch, where they could not overlap.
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
  asm volatile(IF_VALID("st.global.v4.b32 [%0], {%2, %3, %4, %5}")
               :
               : "l"(to), "r"(int(valid)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

// Prefetches the cache line at `address` into L2, if `valid`.
inline void prefetch_if(const void* address, bool valid) {
  asm volatile(IF_VALID("prefetch.global.L2 [%0]") ::"l"(address), "r"(int(valid)));
}

// Loads a float without using the L1 cache, so that it sees what another block of this launch wrote.
inline float load_bypassing_l1(const float* from) {
  float value;
  asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(from) : "memory");
  return value;
}

// Loads 16 bytes without using the L1 cache.
inline uint4 load_bypassing_l1(const uint4* from) {
  uint4 word;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(from));
  return word;
}

#if __CUDA_ARCH__ >= 700
// A WMMA fragment is a 16x16 matrix that is spread over a warp, in eight registers of each lane.
// In shared memory, each row of the matrix is aligned to 32 bytes, and starts `pitch` elements after the last.

// The asm operands for the eight registers of a WMMA fragment.
#define WMMA_OPERANDS(constraint, fragment)                                                           \
  constraint(fragment[0]), constraint(fragment[1]), constraint(fragment[2]), constraint(fragment[3]), \
  constraint(fragment[4]), constraint(fragment[5]), constraint(fragment[6]), constraint(fragment[7])

// Converts a generic pointer to an address in shared memory. NVRTC 10.2 has no `__cvta_generic_to_shared`.
inline unsigned long long shared_address(const void* pointer) {
  unsigned long long address;
  asm("cvta.to.shared.u64 %0, %1;" : "=l"(address) : "l"(pointer));
  return address;
}

// Loads a WMMA A fragment from a row-major fp16 matrix in shared memory.
inline void wmma_load_a(unsigned (&to)[8], const unsigned short* from, int pitch) {
  asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
               : WMMA_OPERANDS("=r", to)
               : "l"(shared_address(from)), "r"(pitch)
               : "memory");
}

// Loads a WMMA B fragment from a column-major fp16 matrix in shared memory.
inline void wmma_load_b(unsigned (&to)[8], const unsigned short* from, int pitch) {
  asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.shared.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
               : WMMA_OPERANDS("=r", to)
               : "l"(shared_address(from)), "r"(pitch)
               : "memory");
}

// Adds the product of the WMMA fragments `a` and `b` to the fp32 accumulator fragment `acc`.
inline void wmma_mma(float (&acc)[8], const unsigned (&a)[8], const unsigned (&b)[8]) {
  asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"
               " {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11, %12, %13, %14, %15},"
               " {%16, %17, %18, %19, %20, %21, %22, %23}, {%0, %1, %2, %3, %4, %5, %6, %7};"
               : WMMA_OPERANDS("+f", acc)
               : WMMA_OPERANDS("r", a), WMMA_OPERANDS("r", b));
}

// Stores a WMMA accumulator fragment as a row-major fp32 matrix in shared memory.
inline void wmma_store(float* to, int pitch, const float (&acc)[8]) {
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, %9;"
               :
               : WMMA_OPERANDS("f", acc), "l"(shared_address(to)), "r"(pitch)
               : "memory");
}
#endif

#if __CUDA_ARCH__ >= 800
// Maxima and minima that propagate NaN, each in one instruction. prelude.cu defines them for older GPUs.
inline float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float min_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline unsigned max_nan_half2(unsigned a, unsigned b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

inline unsigned min_nan_half2(unsigned a, unsigned b) {
  asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Starts a `cp.async` of BYTES bytes from global to shared memory. Unless `valid`, it reads nothing and writes zeros.
// Only copies of 16 bytes can bypass the L1 cache.
template <int BYTES>
inline void copy_async(void* to, const void* from, bool valid) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(to);
  const int size = valid ? BYTES : 0;
  if (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(size));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(BYTES), "r"(size));
  }
}

// Makes one group of the asynchronous copies that this thread has started since its last commit.
inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most PENDING of this thread's groups of asynchronous copies are in flight.
template <int PENDING>
inline void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four 8x8 fp16 matrices from shared memory. Each lane of the warp passes the address of one of the 32 rows.
inline void ldmatrix(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((unsigned)__cvta_generic_to_shared(row)));
}

// Loads four 8x8 fp16 matrices from shared memory, and transposes each. Each lane passes the address of one row.
inline void ldmatrix_transposed(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((unsigned)__cvta_generic_to_shared(row)));
}

// Adds the product of a 16x16 fp16 A fragment and a 16x8 B fragment to a 16x8 fp32 accumulator fragment.
// A lane's `acc[i]` is the element at row `lane / 4 + i / 2 * 8` and column `lane % 4 * 2 + i % 2`.
inline void mma(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Adds the product of a 16x32 INT8 A fragment and a 32x8 B fragment to a 16x8 int32 accumulator fragment.
// The fragments have the layout of fp16 ones, with two INT8 numbers in place of each fp16 number.
inline void mma(int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#endif
