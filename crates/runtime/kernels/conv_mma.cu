// An implicit-GEMM convolution on tensor cores (sm_80 and later): fp16 NHWC in, fp32 sums.
//
// A block computes BM rows by BN filters. Tiles of BK terms stream through STAGES buffers in shared
// memory. Its warps split the rows WM ways, the filters WN ways and each tile's terms WK ways.
// With SPLIT > 1, several blocks share the terms, and the last one to finish adds up their sums.
// Weights are [filter][PITCH], with the terms padded to a multiple of 8.

constexpr int LINE = BK + 8;  // the padding spreads a matrix's rows over all banks
constexpr int TILES = parts(parts(TERMS, BK), SPLIT);
constexpr int TM = BM / WM / 16, TN = BN / WN / 16;
constexpr int A_ACROSS = BK / CHUNK, A_DOWN = THREADS / A_ACROSS, A_PASSES = parts(BM, A_DOWN);
constexpr int B_ACROSS = BK / 8, B_DOWN = THREADS / B_ACROSS, B_PASSES = parts(BN, B_DOWN);
constexpr int SUM_LINE = BN + 8, ITEMS = BM * BN / V, ROUNDS = parts(ITEMS, THREADS);

typedef unsigned short Half;

KERNEL {
  SHARED_BYTES(shared);
  const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
  const int first_row = blockIdx.x * BM;
  const int group = blockIdx.y / parts(FILTERS, BN), first_filter = blockIdx.y % parts(FILTERS, BN) * BN;
  const auto buffer = [&](int tile) { return (Half*)shared + tile % STAGES * (BM + BN) * LINE; };

  Corner corners[A_PASSES];
  UNROLL for (int pass = 0; pass < A_PASSES; pass++) corners[pass] = Corner::of(first_row + thread / A_ACROSS + pass * A_DOWN, group);

  const auto start_loading = [&](int tile) {
    const int first_term = (blockIdx.z * TILES + tile) * BK;
    UNROLL for (int pass = 0; pass < B_PASSES; pass++) {
      const int filter = thread / B_ACROSS + pass * B_DOWN, column = thread % B_ACROSS * 8;
      if (BN % B_DOWN != 0 && filter >= BN) break;
      const bool valid = first_filter + filter < FILTERS && first_term + column < PITCH;
      const int offset = (group * FILTERS + first_filter + filter) * PITCH + first_term + column;
      copy_async<16, false>(buffer(tile) + (BM + filter) * LINE + column, Weights::address(args, valid ? offset : 0), valid);
    }
    const int column = thread % A_ACROSS * CHUNK;
    const Term term = Term::of(first_term + column);
    UNROLL for (int pass = 0; pass < A_PASSES; pass++) {
      const int row = thread / A_ACROSS + pass * A_DOWN;
      if (BM % A_DOWN != 0 && row >= BM) break;
      const bool valid = term.reaches(corners[pass]);
      const char* from = X::address(args, valid ? corners[pass].offset + term.offset : 0);
      Half* to = buffer(tile) + row * LINE + column;
      if (CHUNK == 1) *to = valid ? __ldg((const Half*)from) : 0;
      else copy_async<CHUNK == 1 ? 4 : 2 * CHUNK, (KH * KW > 1)>(to, from, valid);
    }
  };
  UNROLL for (int tile = 0; tile < STAGES - 1; tile++) {
    if (tile < TILES) start_loading(tile);
    commit_copies();
  }

  // Each thread finishes V filters of ROUNDS rows. If that is few, their biases and residuals load now.
  const auto item_at = [&](int round, At& at) {
    const int item = thread + round * THREADS, row = first_row + item / (BN / V), filter = first_filter + item % (BN / V) * V;
    at = result_at(row, group * FILTERS + filter);
    return item < ITEMS && row < ROWS && filter < FILTERS;
  };
  constexpr bool EARLY = ROUNDS * V <= 16;
  Sides<V> sides[EARLY ? ROUNDS : 1];
  At at;
  UNROLL for (int round = 0; round < (EARLY ? ROUNDS : 0); round++) {
    if (item_at(round, at)) sides[round] = fetch<1, V>(args, at);
  }

  const int warp_row = warp % WM * (BM / WM), warp_filter = warp / WM % WN * (BN / WN), slice = warp / (WM * WN);
  float sums[TM][2 * TN][4] = {};
  _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    if (tile + STAGES - 1 < TILES) start_loading(tile + STAGES - 1);
    commit_copies();
    const Half* rows = buffer(tile) + (warp_row + lane % 16) * LINE + lane / 16 * 8 + slice * 16;
    const Half* filters = buffer(tile) + (BM + warp_filter + lane % 8 + lane / 16 * 8) * LINE + lane / 8 % 2 * 8 + slice * 16;
    UNROLL for (int k = 0; k < BK; k += 16 * WK) {
      unsigned a[TM][4], b[TN][4];
      UNROLL for (int m = 0; m < TM; m++) load_matrices(a[m], rows + m * 16 * LINE + k);
      UNROLL for (int n = 0; n < TN; n++) load_matrices(b[n], filters + n * 16 * LINE + k);
      UNROLL for (int m = 0; m < TM; m++) {
        UNROLL for (int n = 0; n < 2 * TN; n++) multiply_matrices(sums[m][n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  // The sums go through shared memory, so that a thread gets neighbouring filters to store at once.
  float* const staged = (float*)shared;
  __syncthreads();
  UNROLL for (int m = 0; m < 2 * TM; m++) {
    UNROLL for (int n = 0; n < 2 * TN; n++) {
      float* to = staged + (slice * BM + warp_row + m * 8 + lane / 4) * SUM_LINE + warp_filter + n * 8 + lane % 4 * 2;
      *(float2*)to = float2{sums[m / 2][n][m % 2 * 2], sums[m / 2][n][m % 2 * 2 + 1]};
    }
  }
  __syncthreads();
  const auto block_sum = [&](int round) {
    const int item = thread + round * THREADS;
    const float* from = staged + item / (BN / V) * SUM_LINE + item % (BN / V) * V;
    Vec<V> sum = splat<V>(0.0f);
    UNROLL for (int part = 0; part < WK; part++) {
      UNROLL for (int l = 0; l < V; l += least(V, 4)) {
        Bits<4 * least(V, 4)> bits;
        bits.word = *(const Word<4 * least(V, 4)>::Type*)(from + part * BM * SUM_LINE + l);
        UNROLL for (int j = 0; j < least(V, 4); j++) sum.v[l + j] += bits.floats[j];
      }
    }
    return sum;
  };

  const int block = blockIdx.y * gridDim.x + blockIdx.x;
  float* const partial = (float*)args.pointer[PARTIALS] + block * SPLIT * BM * BN + thread;
  if (SPLIT > 1) {
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      if (!item_at(round, at)) continue;
      const Vec<V> sum = block_sum(round);
      UNROLL for (int l = 0; l < V; l++) partial[(blockIdx.z * V + l) * ITEMS + round * THREADS] = sum.v[l];
    }
    __threadfence();
    __syncthreads();
    // The counter wraps to 0 at the last arrival, ready for the next launch.
    if (!__syncthreads_or(thread == 0 && atomicInc((unsigned*)args.pointer[ARRIVALS] + block, SPLIT - 1) == SPLIT - 1)) return;
    __threadfence();
  }
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    if (!item_at(round, at)) continue;
    Vec<V> sum = SPLIT > 1 ? splat<V>(0.0f) : block_sum(round);
    UNROLL for (int part = 0; part < (SPLIT > 1 ? SPLIT : 0); part++) {
      UNROLL for (int l = 0; l < V; l++) sum.v[l] += load_fresh(partial + (part * V + l) * ITEMS + round * THREADS);
    }
    finish<1, V>(args, at, sum, EARLY ? sides[EARLY ? round : 0] : fetch<1, V>(args, at));
  }
}
