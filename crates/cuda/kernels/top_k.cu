// TopK for short lines, or a large K. It follows team.cu and top_k_keys.cu, and a team takes one line.
// It stores the indices of the line's K largest elements, largest first. If the line has a NaN, they are all NaN.
//
// A radix select finds a threshold, the keys that reach it go to global memory, and a bitonic sort orders them.
//
// Generated constants, beside those of top_k_keys.cu:
//   ITEMS         the number of lines
//   SORT_LENGTH   K, rounded up to a power of two
//   KEYS          the slot of a scratch buffer with SORT_LENGTH keys for each team

// Returns a threshold such that exactly K of the keys of `line` are at least that. The whole block must call this.
// Each pass over the line decides two more bits of the threshold, from the top. KEY_BITS is even.
inline Key select_threshold(const Args& args, const Coord& line, int member) {
  Key threshold = 0;
  bool found = K == LENGTH;
  NO_UNROLL for (int shift = KEY_BITS - 2; shift >= 0; shift -= 2) {
    if (!__syncthreads_or(!found)) break;
    const Key prefix = threshold;
    // For each of the digits 1, 2 and 3, the number of keys that are at least the prefix followed by that digit.
    Vec<3> counts = splat<3>(0.0f);
    for_each_key(args, line, member, [&](float, Key key) {
      UNROLL for (int digit = 1; digit < 4; digit++) {
        counts.v[digit - 1] += key >= (prefix | (Key)digit << shift) ? 1.0f : 0.0f;
      }
    });
    counts = team_reduce<1>(counts, member, [](float a, float b) { return a + b; });
    UNROLL for (int digit = 1; digit < 4; digit++) {
      if (counts.v[digit - 1] >= K) threshold = prefix | (Key)digit << shift;
      found = found || counts.v[digit - 1] == K;
    }
  }
  return threshold;
}

// Sorts a team's SORT_LENGTH keys, largest first. The whole block must call this.
inline void bitonic_sort(Key* keys, int member) {
  NO_UNROLL for (int run = 2; run <= SORT_LENGTH; run *= 2) {
    NO_UNROLL for (int gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = member; pair < SORT_LENGTH / 2; pair += TEAM_SIZE) {
        const int first = 2 * pair - (pair & (gap - 1));
        const Key a = keys[first];
        const Key b = keys[first + gap];
        const bool descending = (first & run) == 0;
        if ((a < b) == descending) {
          keys[first] = b;
          keys[first + gap] = a;
        }
      }
    }
  }
  __syncthreads();
}

KERNEL {
  const int item = blockIdx.x * (THREADS / TEAM_SIZE) + threadIdx.x / TEAM_SIZE;
  const int member = threadIdx.x % TEAM_SIZE;
  Coord at = locate(min(item, ITEMS - 1));
  const Key threshold = select_threshold(args, at, member);

  // Each member counts its selected keys, and then writes them after those of the members before it.
  __shared__ int counts[THREADS];
  int count = 0;
  // The maximum serves only to detect a NaN.
  Vec<1> maximum = {{0.0f}};
  for_each_key(args, at, member, [&](float x, Key key) {
    count += key >= threshold;
    maximum.v[0] = max_nan(maximum.v[0], x);
  });
  maximum = team_reduce<1>(maximum, member, [](float a, float b) { return max_nan(a, b); });
  counts[threadIdx.x] = count;
  __syncthreads();
  int next = 0;
  for (int before = 1; before <= member; before++) next += counts[threadIdx.x - before];
  Key* const keys = (Key*)args.pointer[KEYS] + (long long)item * SORT_LENGTH;
  for_each_key(args, at, member, [&](float, Key key) {
    if (key >= threshold && next < K) keys[next++] = key;
  });
  for (int padding = K + member; padding < SORT_LENGTH; padding += TEAM_SIZE) keys[padding] = 0;
  bitonic_sort(keys, member);

  if (item >= ITEMS) return;
  for (int rank = member; rank < K; rank += TEAM_SIZE) {
    at.i[ALONG] = rank;
    const float position = position_of(keys[rank]);
    const bool has_nan = maximum.v[0] != maximum.v[0];
    store_result<ALONG, 1>(args, at, splat<1>(has_nan ? maximum.v[0] : position), load_extras<ALONG, 1>(args, at));
  }
}
