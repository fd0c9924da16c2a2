// An implicit-GEMM convolution without tensor cores, for any GPU, layout and precision.
// It follows conv_gemm.cu and thread_tile.cu. The GEMM's A matrix is the input, and its B matrix is the weights.
//
// Generated constants:
//   BM, BN   a block computes BM rows by BN filters, and each thread 4 by 4 of those
//   V        the adjacent filters that a thread stores at once
//   HALF2    whether to multiply in half2, which doubles the arithmetic rate of a Nano or TX2.
//            The fp16 accumulators are then flushed into fp32 ones after every 64 elements of K

constexpr int K_TILES = ceil_div(GEMM_K, TILE_WORDS * K_PER_WORD);
// The words of A and of B that each thread loads for one K tile.
constexpr int A_LOADS = BM * TILE_WORDS / THREADS;
constexpr int B_LOADS = ceil_div(BN * TILE_WORDS, THREADS);
// For coalesced loads, consecutive threads take consecutive k in NHWC, and consecutive rows in NCHW.
constexpr bool CHANNELS_LAST = X::stride(1) == 1;
// The different rows of A that a thread loads from.
constexpr int ROWS_PER_THREAD = CHANNELS_LAST ? A_LOADS : 1;

// Loads one element of the tensor T, or 0 unless `valid`.
// Returns its bits: as fp16 with HALF2, and otherwise as fp32.
template <typename T> inline unsigned load_bits(const Args& args, int offset, bool valid) {
  if (!valid) return 0;
  if (T::SIZE == 4) return __ldg((const unsigned*)T::address(args, offset));
  const unsigned short bits = __ldg((const unsigned short*)T::address(args, offset));
  return HALF2 ? bits : __float_as_uint(half_to_float(bits));
}

KERNEL {
  __shared__ __align__(16) unsigned a_tile[TILE_WORDS][BM + 4];
  __shared__ __align__(16) unsigned b_tile[TILE_WORDS][BN + 4];
  const int thread = threadIdx.x;
  const int first_row = blockIdx.x * BM;
  const int group = blockIdx.y / ceil_div(FILTERS, BN);
  const int first_filter = blockIdx.y % ceil_div(FILTERS, BN) * BN;
  // The position in `a_tile` of this thread's load number `load`.
  const auto row_of = [&](int load) { return CHANNELS_LAST ? (thread + load * THREADS) / TILE_WORDS : thread % BM; };
  const auto word_of = [&](int load) { return CHANNELS_LAST ? thread % TILE_WORDS : (thread + load * THREADS) / BM; };

  WindowOrigin origins[ROWS_PER_THREAD];
  UNROLL for (int load = 0; load < ROWS_PER_THREAD; load++) {
    origins[load] = WindowOrigin::of(first_row + row_of(load), group);
  }

  // The next K tile is loaded into these registers while the current one is multiplied.
  unsigned next_a[A_LOADS];
  unsigned next_b[B_LOADS];
  const auto load_tile = [&](int tile) {
    UNROLL for (int load = 0; load < A_LOADS; load++) {
      const WindowOrigin& origin = origins[CHANNELS_LAST ? load : 0];
      next_a[load] = 0;
      UNROLL for (int i = 0; i < K_PER_WORD; i++) {
        const KOffset k_offset = KOffset::of((tile * TILE_WORDS + word_of(load)) * K_PER_WORD + i);
        next_a[load] |= load_bits<X>(args, origin.offset + k_offset.offset, k_offset.is_inside(origin)) << 16 * i;
      }
    }
    UNROLL for (int load = 0; load < B_LOADS; load++) {
      const int filter = first_filter + (thread + load * THREADS) / TILE_WORDS;
      const int k = (tile * TILE_WORDS + thread % TILE_WORDS) * K_PER_WORD;
      const int offset = (group * FILTERS + filter) * WEIGHT_PITCH + k;
      const bool valid = filter < FILTERS && k < WEIGHT_PITCH;
      if (HALF2) next_b[load] = valid ? __ldg((const unsigned*)Weights::address(args, offset)) : 0;
      else next_b[load] = load_bits<Weights>(args, offset, valid);
    }
  };

  // The position of this thread's 4 by 4 results in the block's tile.
  const int row = (CHANNELS_LAST ? thread / (BN / 4) : thread % (BM / 4)) * 4;
  const int filter = (CHANNELS_LAST ? thread % (BN / 4) : thread / (BM / 4)) * 4;
  float acc[4][4] = {};
  unsigned half2_acc[4][4] = {};
  load_tile(0);
  NO_UNROLL for (int tile = 0; tile < K_TILES; tile++) {
    __syncthreads();
    UNROLL for (int load = 0; load < A_LOADS; load++) a_tile[word_of(load)][row_of(load)] = next_a[load];
    UNROLL for (int load = 0; load < B_LOADS; load++) {
      const int column = (thread + load * THREADS) / TILE_WORDS;
      if (column < BN) b_tile[thread % TILE_WORDS][column] = next_b[load];
    }
    __syncthreads();
    if (tile + 1 < K_TILES) load_tile(tile + 1);
    UNROLL for (int word = 0; word < TILE_WORDS; word++) {
      add_outer_product(acc, half2_acc, &a_tile[word][row], &b_tile[word][filter]);
    }
    if (HALF2 && (tile % 2 == 1 || tile + 1 == K_TILES)) flush_half2(acc, half2_acc);
  }

  UNROLL for (int m = 0; m < 4; m++) {
    UNROLL for (int n = 0; n < 4; n += V) {
      if (first_row + row + m >= GEMM_M || first_filter + filter + n >= FILTERS) continue;
      const Coord at = output_coord(first_row + row + m, group * FILTERS + first_filter + filter + n);
      Vec<V> values;
      UNROLL for (int l = 0; l < V; l++) values.v[l] = acc[m][n + l];
      store_result<1, V>(args, at, values, load_extras<1, V>(args, at));
    }
  }
}
