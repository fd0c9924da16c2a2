// Stands in for CUDA C's built-ins and for the runtime's `machine.cu`, in front of each kernel.
#include "machine.h"

static Machine* machine;

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->grid)
#define SHARED_BYTES(name) char* const name = machine->shared

// A vector moves as one access, which a GPU refuses unless it is aligned.
#define CHECKED(Type)                          \
  void operator=(const Type& from) {           \
    machine->check(&from, sizeof from, false); \
    machine->check(this, sizeof from, false);  \
    __builtin_memcpy(this, &from, sizeof from); \
  }
struct alignas(8) float2 { float x, y; CHECKED(float2) };
struct alignas(8) uint2 { unsigned x, y; CHECKED(uint2) };
struct alignas(16) uint4 {
  unsigned x, y, z, w;
  uint4() = default;
  uint4(const uint4& from) { *this = from; }
  CHECKED(uint4)
};

template <typename T> INTRINSIC const T& __ldg(const T* at) { return machine->check(at, sizeof(T), true), *at; }
template <typename T> INTRINSIC void store_if(char* to, bool valid, const T& bits) {
  if (valid) machine->check(to, sizeof(T), true), *(T*)to = bits;
}
INTRINSIC void prefetch_if(const void* address, bool valid) {
  if (valid) machine->check(address, 1, true);
}
template <typename T> INTRINSIC T load_bypassing_l1(const T* from) { return __ldg(from); }
INTRINSIC float half2_element(unsigned pair, bool high) { return half_to_float(high ? pair >> 16 : pair & 0xffff); }
INTRINSIC unsigned floats_to_half2(float low, float high) { return float_to_half(low) | unsigned(float_to_half(high)) << 16; }
INTRINSIC const char* opaque(const char* address) { return address; }
INTRINSIC float fast_exp2(float x) { return __builtin_exp2f(x); }
INTRINSIC float fast_reciprocal(float x) { return 1.0f / x; }
// It errs as far as a GPU may.
INTRINSIC float fast_tanh(float x) { return __builtin_tanhf(x) * (1.0f - 1.0f / 2048); }
INTRINSIC float fast_silu(float x) { return 0.5f * x * (1.0f + fast_tanh(0.5f * x)); }
INTRINSIC unsigned floats_to_int8x4(float a, float b, float c, float d) {
  const auto byte = [](float x) { return x != x ? 0 : unsigned(x < -128 ? -128 : x > 127 ? 127 : int(__builtin_rintf(x))) & 255; };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}
INTRINSIC void __syncthreads() { machine->barrier(false); }
INTRINSIC int __syncthreads_or(int vote) { return machine->barrier(vote); }
INTRINSIC void __threadfence() {}
INTRINSIC float __shfl_xor_sync(unsigned, float value, int mask) { return machine->shuffle_xor(value, mask); }
inline bool __any_sync(unsigned, bool vote) {
  for (int step = 1; step < 32; step *= 2) vote |= machine->shuffle_xor(vote, step) != 0;
  return vote;
}
INTRINSIC float __saturatef(float x) { return x > 1.0f ? 1.0f : x > 0.0f ? x : 0.0f; }
INTRINSIC int __ffs(int bits) { return __builtin_ffs(bits); }
INTRINSIC int __popc(unsigned bits) { return __builtin_popcount(bits); }
INTRINSIC unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) { return (1ull * high << 32 | low) >> shift % 32; }
INTRINSIC float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
INTRINSIC float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
INTRINSIC unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

INTRINSIC int atomicAdd(int* at, int more) { return (*at += more) - more; }
inline unsigned atomicInc(unsigned* at, unsigned most) {
  const unsigned old = __ldg(at);
  *at = old >= most ? 0 : old + 1;
  return old;
}

INTRINSIC unsigned fma_half2(unsigned a, unsigned b, unsigned c) {
  typedef unsigned Words __attribute__((vector_size(16)));
#define PAIR(word) __builtin_ia32_vcvtph2ps((Halves)Words{word})
  return ((Words)__builtin_ia32_vcvtps2ph(PAIR(a) * PAIR(b) + PAIR(c), 0))[0];
#undef PAIR
}

#if EMULATED_SM >= 70
// The order of a WMMA fragment's elements is the GPU's own. Here it is that of two mma.m16n8k16.
template <typename T> INTRINSIC T* in_fragment(T* matrix, int pitch, int line, int pair) {
  machine->check(matrix, 32, false);
  machine->check(matrix + pitch, 32, false);
  machine->check(matrix + 15 * pitch + 15, sizeof(T), false);
  return matrix + (threadIdx.x % 32 / 4 + 8 * line) * pitch + threadIdx.x % 4 * 2 + 8 * pair;
}
inline void wmma_load_a(unsigned (&to)[8], const unsigned short* from, int pitch) {
  for (int i = 0; i < 4; i++) to[i] = *(const unsigned*)in_fragment(from, pitch, i % 2, i / 2);
}
inline void wmma_load_b(unsigned (&to)[8], const unsigned short* from, int pitch) {
  for (int i = 0; i < 4; i++) to[i] = *(const unsigned*)in_fragment(from, pitch, i / 2, i % 2);
}
inline void wmma_mma(float (&acc)[8], const unsigned (&a)[8], const unsigned (&b)[8]) {
  for (int i = 0; i < 2; i++) machine->multiply_matrices(acc + 4 * i, a, b[2 * i], b[2 * i + 1]);
}
inline void wmma_store(float* to, int pitch, const float (&acc)[8]) {
  for (int i = 0; i < 8; i++) in_fragment(to, pitch, i / 2 % 2, i / 4)[i % 2] = acc[i];
}
#endif

#if EMULATED_SM >= 80
template <int BYTES> INTRINSIC void copy_async(void* to, const void* from, bool valid) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "cp.async has no other size");
  machine->copy_async(to, from, BYTES, valid);
}
INTRINSIC void commit_copies() { machine->commit_copies(); }
template <int PENDING> INTRINSIC void await_copies() { machine->await_copies(PENDING); }
INTRINSIC void ldmatrix(unsigned (&to)[4], const void* row) { machine->load_matrices(to, row, false); }
INTRINSIC void ldmatrix_transposed(unsigned (&to)[4], const void* row) { machine->load_matrices(to, row, true); }
INTRINSIC void mma(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  machine->multiply_matrices(acc, a, b0, b1);
}
INTRINSIC void mma(int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  machine->multiply_bytes(acc, a, b0, b1);
}
#endif

extern "C" {
float expf(float), expm1f(float), logf(float), sqrtf(float), erff(float), tanhf(float), sinf(float), cosf(float);
float fabsf(float), rintf(float), floorf(float), ceilf(float), truncf(float);
float powf(float, float), fminf(float, float), fmaxf(float, float);
}

// The stand-in NVRTC puts this after the kernel.
#define ENTRY_POINT                                                                            \
  extern "C" __attribute__((visibility("default"))) void enter(Machine* given, const void* args) { \
    machine = given;                                                                           \
    run(*(const Args*)args);                                                                   \
  }
