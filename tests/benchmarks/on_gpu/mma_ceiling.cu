// Nothing but `mma.sync`, the tensor cores' only instruction that an Orin has too. A later GPU has faster ones.

constexpr int THREADS = 256, CHAINS = 8, ROUNDS = 4096;

__global__ void multiply(float* out) {
  // Varied operands, since zeros would take less power and so run at a higher clock.
  const unsigned a = 0x3c003800 ^ threadIdx.x * 0x80918037u & 0x83ff83ff;
  const unsigned b = 0x2c002800 ^ threadIdx.x * 0x807b8055u & 0x83ff83ff;
  float sums[CHAINS][4] = {};
  for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
    for (auto& sum : sums) {
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %4, %5}, {%5, %4}, {%0, %1, %2, %3};"
                   : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a), "r"(b));
    }
  }
  float total = 0.0f;
  for (auto& sum : sums) total += sum[0] + sum[1] + sum[2] + sum[3];
  *out = total;
}

// Queues so many blocks, and gives their multiply-adds, or 0 if that fails.
extern "C" double launch(cudaStream_t stream, int blocks, float* out) {
  multiply<<<blocks, THREADS, 0, stream>>>(out);
  return cudaGetLastError() == cudaSuccess ? 16.0 * 8 * 16 * CHAINS * ROUNDS * (THREADS / 32) * blocks : 0.0;
}
