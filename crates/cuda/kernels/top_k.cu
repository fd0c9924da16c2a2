// The positions of the K largest of the LENGTH elements along ALONG, largest first, or NaN if the line
// holds one. LANES threads share each line.
//
// It follows top_k_keys.cu. A radix select finds the least key that is taken, those keys go to the line's
// SLOTS words of KEYS, and a bitonic sort orders them. SLOTS is the power of two from K on. KEY_BITS is even.

// A key that exactly K of the line's reach, found two bits a pass. The whole block must call this.
inline Key select_threshold(const Args& args, const At& line, int lane) {
  Key threshold = 0;
  bool found = K == LENGTH;
  _Pragma("unroll 1") for (int shift = KEY_BITS - 2; shift >= 0; shift -= 2) {
    if (!__syncthreads_or(!found)) break;
    const Key base = threshold;
    Vec<3> reach = splat<3>(0.0f);
    each_element(args, line, lane, [&](float, Key key) {
      UNROLL for (int digit = 1; digit < 4; digit++) reach.v[digit - 1] += key >= (base | (Key)digit << shift) ? 1.0f : 0.0f;
    });
    reach = combine_lanes<1>(reach, lane, [](float a, float b) { return a + b; });
    UNROLL for (int digit = 1; digit < 4; digit++) {
      if (reach.v[digit - 1] >= K) threshold = base | (Key)digit << shift;
      found = found || reach.v[digit - 1] == K;
    }
  }
  return threshold;
}

// Sorts a line's keys, largest first. The whole block must call this.
inline void bitonic_sort(Key* keys, int lane) {
  _Pragma("unroll 1") for (int run = 2; run <= SLOTS; run *= 2) {
    _Pragma("unroll 1") for (int gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = lane; pair < SLOTS / 2; pair += LANES) {
        const int first = 2 * pair - (pair & (gap - 1));
        const Key a = keys[first], b = keys[first + gap];
        if ((a < b) == ((first & run) == 0)) keys[first] = b, keys[first + gap] = a;
      }
    }
  }
  __syncthreads();
}

KERNEL {
  const int item = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
  At at = locate(min(item, ITEMS - 1));
  const Key threshold = select_threshold(args, at, lane);

  // Each lane writes its keys after those of the lanes before it.
  __shared__ int taken[THREADS];
  int count = 0;
  Vec<1> peak = {{0.0f}};
  each_element(args, at, lane, [&](float x, Key key) {
    count += key >= threshold;
    peak.v[0] = larger(peak.v[0], x);
  });
  peak = combine_lanes<1>(peak, lane, [](float a, float b) { return larger(a, b); });
  taken[threadIdx.x] = count;
  __syncthreads();
  int slot = 0;
  for (int before = 1; before <= lane; before++) slot += taken[threadIdx.x - before];
  Key* const keys = (Key*)args.pointer[KEYS] + (long long)item * SLOTS;
  each_element(args, at, lane, [&](float, Key key) {
    if (key >= threshold && slot < K) keys[slot++] = key;
  });
  for (int rest = K + lane; rest < SLOTS; rest += LANES) keys[rest] = 0;
  bitonic_sort(keys, lane);

  if (item >= ITEMS) return;
  for (int rank = lane; rank < K; rank += LANES) {
    at.i[ALONG] = rank;
    const float position = position_of(keys[rank]);
    finish<ALONG, 1>(args, at, splat<1>(peak.v[0] != peak.v[0] ? peak.v[0] : position), fetch<ALONG, 1>(args, at));
  }
}
