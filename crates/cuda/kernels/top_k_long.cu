// The result of top_k.cu for long lines. A block has one line. It follows top_k_keys.cu.
//
// A radix select counts DIGIT_BITS of the keys a pass, in a histogram in shared memory. The K keys that
// are taken go to shared memory too, and each finds its rank by counting the larger ones.

constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;
constexpr int OWN_BINS = BINS / THREADS;

// The sum of `count` over the later lanes of the warp. `count` becomes the sum over all its lanes.
inline float sum_of_later_lanes(float& count) {
  float later = 0.0f;
  UNROLL for (int step = 1; step < 32; step *= 2) {
    const float other = __shfl_xor_sync(0xffffffff, count, step);
    later += threadIdx.x & step ? 0.0f : other;
    count += other;
  }
  return later;
}

// The sum of `count` over the later threads of the block. The whole block must call this.
inline int sum_of_later_threads(int count) {
  __shared__ float of_warp[THREADS / 32];
  float total = count;
  const float in_warp = sum_of_later_lanes(total);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
  __syncthreads();
  const int other = threadIdx.x % 32;
  float of_later_warps = other > threadIdx.x / 32 && other < THREADS / 32 ? of_warp[other] : 0.0f;
  sum_of_later_lanes(of_later_warps);
  return int(in_warp + of_later_warps);
}

// The digits found so far, and how many of the keys that start with those are taken. 0 stands for all.
struct Selection { Key threshold; int wanted; };

// A key that exactly K of the line's reach. The whole block must call this.
inline Key select_threshold(const Args& args, const At& line) {
  __shared__ int histogram[BINS];
  __shared__ Selection found;
  Selection selection = {0, K};
  _Pragma("unroll 1") for (int known = KEY_BITS; selection.wanted > 0; known -= DIGIT_BITS) {
    const int shift = known > DIGIT_BITS ? known - DIGIT_BITS : 0;
    int* const own = histogram + threadIdx.x * OWN_BINS;
    UNROLL for (int i = 0; i < OWN_BINS; i++) own[i] = 0;
    __syncthreads();
    each_element(args, line, threadIdx.x, [&](float, Key key) {
      const Key rest = key ^ selection.threshold;
      if (rest >> known == 0) atomicAdd(histogram + (rest >> shift), 1);
    });
    __syncthreads();
    int count = 0;
    UNROLL for (int i = 0; i < OWN_BINS; i++) count += own[i];
    int wanted = selection.wanted - sum_of_later_threads(count);
    UNROLL for (int i = OWN_BINS - 1; i >= 0; i--) {
      const Key digit = threadIdx.x * OWN_BINS + i;
      if (wanted > 0 && wanted <= own[i]) found = {selection.threshold | digit << shift, wanted == own[i] ? 0 : wanted};
      wanted -= own[i];
    }
    __syncthreads();
    selection = found;
  }
  return selection.threshold;
}

KERNEL {
  __shared__ Key keys[K];
  __shared__ int taken;
  if (threadIdx.x == 0) taken = 0;
  At at = locate(blockIdx.x);
  const Key threshold = select_threshold(args, at);
  bool saw_nan = false;
  each_element(args, at, threadIdx.x, [&](float x, Key key) {
    saw_nan = saw_nan || x != x;
    if (key >= threshold) keys[atomicAdd(&taken, 1)] = key;
  });
  const bool has_nan = __syncthreads_or(saw_nan);

  for (int slot = threadIdx.x; slot < K; slot += THREADS) {
    const Key key = keys[slot];
    int rank = 0;
    _Pragma("unroll 8") for (int other = 0; other < K; other++) rank += keys[other] > key;
    at.i[ALONG] = rank;
    finish<ALONG, 1>(args, at, splat<1>(has_nan ? not_a_number() : position_of(key)), fetch<ALONG, 1>(args, at));
  }
}
