// The class with the highest score at each of the output's POSITIONS, for rivals.cu.

KERNEL {
  const int position = blockIdx.x * THREADS + threadIdx.x;
  if (position >= POSITIONS) return;
  const float* scores = (const float*)args.pointer[4] + position * PIXEL_STEP;
  float peak = -infinity(), poison = 0.0f;
  int best = 0;
  _Pragma("unroll 8") for (int channel = 0; channel < DEPTH; channel++) {
    const float score = __ldg(scores + channel * CHANNEL_STEP);
    poison += score * 0.0f;
    if (score > peak) peak = score, best = channel;
  }
  if (poison != 0.0f) report_fault(args);
  ((int*)args.pointer[3])[position] = best;
}
