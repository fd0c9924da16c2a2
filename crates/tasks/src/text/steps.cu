// The first part of CTC decoding: the likeliest class at each time step of a line of text, and its probability.
// A block takes one time step.
//
// Generated constants:
//   CLASSES         the scores of a time step
//   PROBABILITIES   whether those are probabilities already. Otherwise they are logits, and need a softmax

// The slots of the kernel's pointers, as `GpuDecoder::kernels` orders them.
constexpr int RESULT_SLOT = 1;
constexpr int FALLBACK_SLOT = 2;
constexpr int OUTPUT_SLOT = 4;

// The result for one time step.
struct Step {
  int id;
  float probability;
};

KERNEL {
  // Each thread's partial result: its best score at first, and then its part of the softmax's denominator.
  __shared__ float partials[THREADS];
  __shared__ int ids[THREADS];
  const float* scores = (const float*)args.pointer[OUTPUT_SLOT] + blockIdx.x * CLASSES;
  const int thread = threadIdx.x;

  float best = -infinity();
  int best_id = 0;
  for (int id = thread; id < CLASSES; id += THREADS) {
    const float score = __ldg(scores + id);
    // This flag makes the host read the output itself, and say what is wrong with it.
    if (is_not_finite(score)) *(int*)args.pointer[FALLBACK_SLOT] = 1;
    if (score > best) {
      best = score;
      best_id = id;
    }
  }
  partials[thread] = best;
  ids[thread] = best_id;
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (thread < half) {
      const float own = partials[thread];
      const float other = partials[thread + half];
      // Among equal scores the first class wins, as on the CPU.
      if (other > own || (other == own && ids[thread + half] < ids[thread])) {
        partials[thread] = other;
        ids[thread] = ids[thread + half];
      }
    }
    __syncthreads();
  }
  Step step = {ids[0], partials[0]};

  if (!PROBABILITIES) {
    const float best_logit = step.probability;
    float sum = 0.0f;
    for (int id = thread; id < CLASSES; id += THREADS) sum += fast_exp(__ldg(scores + id) - best_logit);
    __syncthreads();
    partials[thread] = sum;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
      if (thread < half) partials[thread] += partials[thread + half];
      __syncthreads();
    }
    step.probability = 1.0f / partials[0];
  }
  if (thread == 0) ((Step*)args.pointer[RESULT_SLOT])[blockIdx.x] = step;
}
