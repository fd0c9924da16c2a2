// Measures the peak rate of `mma.sync`, which is the tensor-core instruction of an Orin. Later GPUs have faster ones.

constexpr int THREADS = 256;
// A warp's independent accumulators, and the MMAs into each of them.
constexpr int CHAINS = 8;
constexpr int ROUNDS = 4096;

__global__ void multiply(float* out) {
  // The operands vary, since zeros would take less power and so run at a higher clock.
  const unsigned a = 0x3c003800 ^ threadIdx.x * 0x80918037u & 0x83ff83ff;
  const unsigned b = 0x2c002800 ^ threadIdx.x * 0x807b8055u & 0x83ff83ff;
  float accumulators[CHAINS][4] = {};
  for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
    for (auto& acc : accumulators) {
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                   " {%0, %1, %2, %3}, {%4, %5, %4, %5}, {%5, %4}, {%0, %1, %2, %3};"
                   : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
                   : "r"(a), "r"(b));
    }
  }
  float total = 0.0f;
  for (auto& acc : accumulators) total += acc[0] + acc[1] + acc[2] + acc[3];
  *out = total;
}

// Launches `blocks` blocks on `stream`. Returns their number of multiply-adds, or 0 if the launch fails.
extern "C" double launch(cudaStream_t stream, int blocks, float* out) {
  multiply<<<blocks, THREADS, 0, stream>>>(out);
  return cudaGetLastError() == cudaSuccess ? 16.0 * 8 * 16 * CHAINS * ROUNDS * (THREADS / 32) * blocks : 0.0;
}
