// A detector's first kernel: lists, in any order, the pairs of candidate and class that score over the threshold.
// It follows shared.cu, which lists its constants. A thread takes one candidate.

KERNEL {
  const int candidate = blockIdx.x * THREADS + threadIdx.x;
  if (candidate >= CANDIDATES) return;
  const Table& table = table_of(args);
  Scratch& scratch = scratch_of(args);
  const float threshold = table.threshold;
  // Lists this candidate with the class `id`, if it scores enough and the class is wanted.
  const auto offer = [&](float score, int id) {
    if (!(score > threshold) || !table.wanted[id]) return;
    const unsigned index = atomicInc(&scratch.pairs, ~0u);
    if (index < CAPACITY) scratch.keys[index] = key_of(score, candidate, id);
  };

  float best = 0.0f;
  // A sum of numbers times 0: it stays 0 while they are finite, and is NaN otherwise.
  float finite_check = 0.0f;
  int best_class = 0;
  UNROLL_BY(8) for (int id = 0; id < CLASSES; id++) {
    const float score = read_output(args, SCORES_SLOT, id, candidate);
    finite_check += score * 0.0f;
    if (score > best) {
      best = score;
      best_class = id;
    }
  }
  UNROLL for (int row = 0; row < 4; row++) finite_check += read_output(args, BOXES_SLOT, row, candidate) * 0.0f;
  if (finite_check != 0.0f || best > HIGHEST_SCORE) leave_to_host(args);

  if (!table.every_class) {
    offer(best, best_class);
  } else if (best > threshold) {
    for (int id = 0; id < CLASSES; id++) offer(read_output(args, SCORES_SLOT, id, candidate), id);
  }
}
