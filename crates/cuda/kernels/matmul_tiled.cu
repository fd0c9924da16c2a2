// A MatMul of two computed matrices without tensor cores, for any GPU and precision. It follows thread_tile.cu.
//
// Generated constants:
//   RANK                    the tensors' number of axes, of which the last two hold the matrices
//   HEIGHT, WIDTH, GEMM_K   X is HEIGHT by GEMM_K, and Y is WIDTH by GEMM_K
//   ROW_AXIS, COLUMN_AXIS   the axes of Out that count the HEIGHT rows, and the WIDTH columns
//   BM, BN                  a block computes BM by BN results, and each thread 4 by 4 of those
//   HALF2                   whether to multiply in half2. The fp16 accumulators are flushed after each K tile

// Fills `tile` in shared memory with one K tile of ROWS rows of the matrix T, from `first_row` and `first_k` on.
// T has MATRIX_ROWS rows, and `at` selects it in its batch. Elements outside the matrix become zeros.
template <typename T, int MATRIX_ROWS, int ROWS>
inline void load_tile(const Args& args, unsigned (*tile)[ROWS + 4], Coord at, int first_row, int first_k) {
  // For coalesced loads, consecutive threads go along the axis whose stride is 1.
  constexpr bool COLUMN_MAJOR = T::stride(RANK - 2) == 1;
  UNROLL_BY(4) for (unsigned item = threadIdx.x; item < ROWS * TILE_WORDS; item += THREADS) {
    const int row = COLUMN_MAJOR ? item % ROWS : item / TILE_WORDS;
    const int word = COLUMN_MAJOR ? item / ROWS : item % TILE_WORDS;
    unsigned bits = 0;
    at.i[RANK - 2] = first_row + row;
    UNROLL for (int i = 0; i < K_PER_WORD; i++) {
      at.i[RANK - 1] = first_k + word * K_PER_WORD + i;
      const float value = at.i[RANK - 2] < MATRIX_ROWS && at.i[RANK - 1] < GEMM_K ? T::get(args, at) : 0.0f;
      bits |= HALF2 ? unsigned(float_to_half(value)) << 16 * i : __float_as_uint(value);
    }
    tile[word][row] = bits;
  }
}

KERNEL {
  __shared__ __align__(16) unsigned a_tile[TILE_WORDS][BM + 4];
  __shared__ __align__(16) unsigned b_tile[TILE_WORDS][BN + 4];
  constexpr int BLOCKS_DOWN = ceil_div(HEIGHT, BM);
  constexpr int BLOCKS_ACROSS = ceil_div(WIDTH, BN);
  Coord at = locate(blockIdx.x / (BLOCKS_DOWN * BLOCKS_ACROSS));
  const int first_row = blockIdx.x / BLOCKS_ACROSS % BLOCKS_DOWN * BM;
  const int first_column = blockIdx.x % BLOCKS_ACROSS * BN;
  // The position of this thread's 4 by 4 results in the block's tile.
  const int row = threadIdx.x / (BN / 4) * 4;
  const int column = threadIdx.x % (BN / 4) * 4;

  float acc[4][4] = {};
  NO_UNROLL for (int k = 0; k < GEMM_K; k += TILE_WORDS * K_PER_WORD) {
    __syncthreads();
    load_tile<X, HEIGHT, BM>(args, a_tile, at, first_row, k);
    load_tile<Y, WIDTH, BN>(args, b_tile, at, first_column, k);
    __syncthreads();
    unsigned half2_acc[4][4] = {};
    UNROLL for (int word = 0; word < TILE_WORDS; word++) {
      add_outer_product(acc, half2_acc, &a_tile[word][row], &b_tile[word][column]);
    }
    if (HALF2) flush_half2(acc, half2_acc);
  }

  // The results that are stored at once: the largest power of two, up to 4, that divides WIDTH.
  constexpr int V = min(4, WIDTH & -WIDTH);
  UNROLL for (int m = 0; m < 4; m++) {
    UNROLL for (int n = 0; n < 4; n += V) {
      at.i[ROW_AXIS] = first_row + row + m;
      at.i[COLUMN_AXIS] = first_column + column + n;
      if (at.i[ROW_AXIS] >= HEIGHT || at.i[COLUMN_AXIS] >= WIDTH) continue;
      Vec<V> values;
      UNROLL for (int l = 0; l < V; l++) values.v[l] = acc[m][n + l];
      store_result<COLUMN_AXIS, V>(args, at, values, load_extras<COLUMN_AXIS, V>(args, at));
    }
  }
}
