// TopK for long lines. It follows top_k_keys.cu, which lists its constants, and a whole block takes one line.
// It stores the indices of the line's K largest elements, largest first. If the line has a NaN, they are all NaN.
//
// A radix select finds a threshold, with a histogram in shared memory. The K keys that reach the threshold go to
// shared memory too, and each finds its rank by counting the larger ones.

// The bits of the threshold that one pass over the line decides.
constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;
constexpr int BINS_PER_THREAD = BINS / THREADS;

// Returns the sum of `count` over the warp's higher lanes, and sets `count` to the sum over all its lanes.
inline float warp_suffix_sum(float& count) {
  float suffix = 0.0f;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const float other = __shfl_xor_sync(ALL_LANES, count, distance);
    suffix += threadIdx.x & distance ? 0.0f : other;
    count += other;
  }
  return suffix;
}

// Returns the sum of `count` over the block's higher threads. The whole block must call this.
inline int block_suffix_sum(int count) {
  __shared__ float warp_totals[THREADS / 32];
  float total = count;
  const float within_warp = warp_suffix_sum(total);
  if (threadIdx.x % 32 == 0) warp_totals[threadIdx.x / 32] = total;
  __syncthreads();
  // Each lane reads the total of one higher warp, and the warp adds those up.
  const int warp = threadIdx.x % 32;
  float higher_warps = warp > threadIdx.x / 32 && warp < THREADS / 32 ? warp_totals[warp] : 0.0f;
  warp_suffix_sum(higher_warps);
  return int(within_warp + higher_warps);
}

// The state of a radix select between two passes.
struct Selection {
  Key threshold;  // the digits that are decided, followed by zeros
  int remaining;  // how many of the keys that start with those digits to select. 0 means all, and ends the search
};

// Returns a threshold such that exactly K of the keys of `line` are at least that. The whole block must call this.
inline Key select_threshold(const Args& args, const Coord& line) {
  __shared__ int histogram[BINS];
  __shared__ Selection next_selection;
  Selection selection = {0, K};
  NO_UNROLL for (int undecided_bits = KEY_BITS; selection.remaining > 0; undecided_bits -= DIGIT_BITS) {
    const int shift = undecided_bits > DIGIT_BITS ? undecided_bits - DIGIT_BITS : 0;
    int* const bins = histogram + threadIdx.x * BINS_PER_THREAD;
    UNROLL for (int i = 0; i < BINS_PER_THREAD; i++) bins[i] = 0;
    __syncthreads();
    // Count the next digit of each key that starts with the decided digits.
    for_each_key(args, line, threadIdx.x, [&](float, Key key) {
      const Key difference = key ^ selection.threshold;
      if (difference >> undecided_bits == 0) atomicAdd(histogram + (difference >> shift), 1);
    });
    __syncthreads();
    // Going down from the highest bin, find the one in which the count reaches `selection.remaining`.
    int count = 0;
    UNROLL for (int i = 0; i < BINS_PER_THREAD; i++) count += bins[i];
    int remaining = selection.remaining - block_suffix_sum(count);
    UNROLL for (int i = BINS_PER_THREAD - 1; i >= 0; i--) {
      const Key digit = threadIdx.x * BINS_PER_THREAD + i;
      if (remaining > 0 && remaining <= bins[i]) {
        next_selection = {selection.threshold | digit << shift, remaining == bins[i] ? 0 : remaining};
      }
      remaining -= bins[i];
    }
    __syncthreads();
    selection = next_selection;
  }
  return selection.threshold;
}

KERNEL {
  __shared__ Key keys[K];
  __shared__ int selected;
  if (threadIdx.x == 0) selected = 0;
  Coord at = locate(blockIdx.x);
  const Key threshold = select_threshold(args, at);
  bool saw_nan = false;
  for_each_key(args, at, threadIdx.x, [&](float x, Key key) {
    saw_nan = saw_nan || x != x;
    if (key >= threshold) keys[atomicAdd(&selected, 1)] = key;
  });
  const bool has_nan = __syncthreads_or(saw_nan);

  for (int index = threadIdx.x; index < K; index += THREADS) {
    const Key key = keys[index];
    int rank = 0;
    UNROLL_BY(8) for (int other = 0; other < K; other++) rank += keys[other] > key;
    at.i[ALONG] = rank;
    const float position = has_nan ? not_a_number() : position_of(key);
    store_result<ALONG, 1>(args, at, splat<1>(position), load_extras<ALONG, 1>(args, at));
  }
}
