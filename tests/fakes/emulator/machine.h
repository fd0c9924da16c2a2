// What the stand-in driver gives a running kernel. Kernels include it, so it includes nothing.
#pragma once

struct Dim { unsigned x, y, z; };

struct Machine {
  Dim thread, block, grid;
  char* shared;
  // Faults unless the access is aligned to its size, and in bounds. With `global`, it must be device memory.
  void (*check)(const void* at, int bytes, bool global);
  bool (*barrier)(bool vote);
  float (*shuffle_xor)(float value, int mask);
  void (*copy_async)(void* to, const void* from, int bytes, bool valid);
  void (*commit_copies)();
  void (*await_copies)(int pending);
  void (*load_matrices)(unsigned* to, const void* row, bool transposed);
  void (*multiply_matrices)(float* sums, const unsigned* a, unsigned b0, unsigned b1);
  void (*multiply_bytes)(int* sums, const unsigned* a, unsigned b0, unsigned b1);
};

typedef float Floats __attribute__((vector_size(16)));
typedef short Halves __attribute__((vector_size(16)));
#define INTRINSIC inline __attribute__((always_inline))

INTRINSIC float half_to_float(unsigned short bits) { return __builtin_ia32_vcvtph2ps(Halves{(short)bits})[0]; }
INTRINSIC unsigned short float_to_half(float value) { return __builtin_ia32_vcvtps2ph(Floats{value}, 0)[0]; }
