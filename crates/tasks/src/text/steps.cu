// The likeliest class at each step of a line of text, and its probability. A block takes a step.

struct Step { int id; float probability; };

KERNEL {
  __shared__ float of_threads[THREADS];
  __shared__ int ids[THREADS];
  const float* scores = (const float*)args.pointer[4] + blockIdx.x * CLASSES;
  const int thread = threadIdx.x;

  float best = -infinity();
  int best_id = 0;
  for (int id = thread; id < CLASSES; id += THREADS) {
    const float score = __ldg(scores + id);
    // The host then reads the output itself, to say what is wrong with it.
    if (score * 0.0f != 0.0f) *(int*)args.pointer[2] = 1;
    if (score > best) best = score, best_id = id;
  }
  of_threads[thread] = best;
  ids[thread] = best_id;
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (thread < half) {
      const float own = of_threads[thread], other = of_threads[thread + half];
      // Of equal scores the first class wins, as on the CPU.
      if (other > own || (other == own && ids[thread + half] < ids[thread])) {
        of_threads[thread] = other;
        ids[thread] = ids[thread + half];
      }
    }
    __syncthreads();
  }
  Step step = {ids[0], of_threads[0]};

  if (!PROBABILITIES) {
    float sum = 0.0f;
    for (int id = thread; id < CLASSES; id += THREADS) sum += exponential(__ldg(scores + id) - step.probability);
    __syncthreads();
    of_threads[thread] = sum;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
      if (thread < half) of_threads[thread] += of_threads[thread + half];
      __syncthreads();
    }
    step.probability = 1.0f / of_threads[0];
  }
  if (thread == 0) ((Step*)args.pointer[1])[blockIdx.x] = step;
}
