// A convolution with `mma.sync` (sm_80 and later) that reads its input once: fp16 NHWC input, fp32 accumulators.
// The entry point is in conv_patch.cu, or in a file that fuses the convolution with another step.
//
// A block copies its patch, the input pixels that its results need, to shared memory in K tiles of BK channels.
// Each tap then lies a constant number of bytes from a result's first tap, so the K loop computes no addresses.
// The MMAs' A matrix is the patch, and their B matrix is the weights.
//
// Generated declarations, beside the window's:
//   GROUPS, CHANNELS, FILTERS   the groups, and the input channels and filters of each
//   TH, TW                      the rows and columns of a block's results
//   PH, PW                      the rows and columns of its patch
//   ROW_PITCH, PIXEL_PITCH      the bytes in shared memory from one row of the patch to the next, and one pixel
//   BK, STAGES                  a K tile's length for each tap, and the buffers that the K tiles stream through
//   CHUNK                       the adjacent channels that one copy moves
//   FOLDS_ROW                   whether there are so few channels that a row of the window counts as one tap
//   WM, WN, WK                  how many ways a block's warps split its pixels, its filters and each K tile
//   TM, TN                      a warp has TM fragments of 16 pixels, and TN fragments of 16 filters
//   WEIGHTS                     the slot of the weights, in the order of `Fragments` in weights.rs
//   WEIGHTS_STAGED              whether the weights pass through shared memory too
//   RING_STEPS                  otherwise, the K steps whose weights a warp loads ahead into a ring of registers
//   Accumulator, Bias           the accumulators' type and first value. With `int`, an fp16 element is two INT8 ones
//   V, STORE_WIDTH              the adjacent filters that a lane has results for, and how many it stores at once
//   EPILOGUE_BATCH              the pixels whose extra inputs a lane loads before it stores any result
//   RESIDENT_BLOCKS             the blocks that must fit on a multiprocessor

constexpr int K_TILES = FOLDS_ROW ? 1 : ceil_div(CHANNELS, BK);
// A warp's MMA steps of 16 along K: for one tap of a K tile, and for the whole K tile.
constexpr int STEPS_PER_TAP = BK / 16 / WK;
constexpr int K_STEPS = (FOLDS_ROW ? KH : KH * KW) * STEPS_PER_TAP;

// The blocks that cover the output's width, its height, and one group's filters.
constexpr int BLOCKS_ACROSS = ceil_div(OW, TW);
constexpr int BLOCKS_DOWN = ceil_div(OH, TH);
constexpr int FILTER_BLOCKS = ceil_div(FILTERS, 16 * TN * WN);

// The 16-byte words of weights for one warp's filters: in one step of all WK slices, and in one K tile.
constexpr int STEP_WORDS = WK * TN * 32;
constexpr int TILE_WORDS = K_STEPS * STEP_WORDS;

// A stage holds one K tile of the patch, and with WEIGHTS_STAGED then that tile's weights.
constexpr int PATCH_BYTES = ceil_div(PH * ROW_PITCH, 128) * 128;
constexpr int STAGE_BYTES = PATCH_BYTES + (WEIGHTS_STAGED ? 16 * WN * TILE_WORDS : 0);

// `ldmatrix` reads eight pixels at once, which must lie in different banks.
// Either PIXEL_PITCH has padding for that, or an XOR swizzle permutes each pixel's groups of 8 channels.
constexpr bool SWIZZLED = !FOLDS_ROW && PIXEL_PITCH == 2 * BK;

// The position of a block's results in the output, and the block's weights.
struct Block {
  int image;
  int top;
  int left;
  int group;
  int filter_block;  // within the group
  const uint4* weights;
};

// A thread's lane, and its warp's index along each of the block's three splits.
struct Warp {
  unsigned lane;
  unsigned m;        // from 0 to WM - 1
  unsigned n;        // from 0 to WN - 1
  unsigned k_slice;  // from 0 to WK - 1
};

// A warp's accumulator fragments, of 16 pixels by 8 filters each.
typedef Accumulator Accumulators[TM][2 * TN][4];

// The results that a lane stores at once, and the epilogue's extra inputs for them.
typedef Vec<STORE_WIDTH> Results;
typedef ExtraInputs<STORE_WIDTH> Extras;

// With a stride, a row of the patch is de-interleaved into this many phases.
// The pixels that one tap reads for consecutive results are then adjacent.
constexpr int PHASES = FOLDS_ROW ? 1 : SW;

// The position of the patch's column `x` in a de-interleaved row, in pixels.
constexpr int column_position(unsigned x) { return x % PHASES * ceil_div(PW, PHASES) + x / PHASES; }

// The bytes after which the swizzle repeats.
constexpr int SWIZZLE_PERIOD = SWIZZLED ? 2048 : 1;

// Applies the XOR swizzle, if there is one, to a byte offset in the patch.
inline int swizzle(unsigned offset) {
  return SWIZZLED ? offset ^ offset / 128 / ceil_div(BK, 64) % min(BK / 8, 8) * 16 : offset;
}

// The `Block` whose results start at `image`, `top` and `left`. Here `filter_block` counts through all groups.
inline Block block_at(const Args& args, unsigned filter_block, int image, int top, int left) {
  return {image, top, left, int(filter_block / FILTER_BLOCKS), int(filter_block % FILTER_BLOCKS),
          (const uint4*)args.pointer[WEIGHTS] + filter_block * WN * K_TILES * TILE_WORDS};
}

// The calling thread's `Block`, in a grid that counts through the filter blocks first and then through the patches.
inline Block this_block(const Args& args) {
  const unsigned patch = blockIdx.x / (GROUPS * FILTER_BLOCKS);
  const int image = BATCH > 1 ? patch / (BLOCKS_ACROSS * BLOCKS_DOWN) : 0;
  const unsigned filter_block = blockIdx.x % (GROUPS * FILTER_BLOCKS);
  return block_at(args, filter_block, image, patch / BLOCKS_ACROSS % BLOCKS_DOWN * TH, patch % BLOCKS_ACROSS * TW);
}

// The calling thread's `Warp`.
inline Warp this_warp() {
  const unsigned index = threadIdx.x / 32;
  return {threadIdx.x % 32, index % WM, index / WM % WN, WK > 1 ? index / (WM * WN) : 0};
}

// In one K tile, a pixel has this many chunks of CHUNK channels. A thread copies the same chunk of all its pixels.
constexpr int CHUNKS = (FOLDS_ROW ? CHANNELS : BK) / CHUNK;

// The first channel, within a K tile, of the chunks that the calling thread copies.
inline int chunk_channel() { return threadIdx.x % CHUNKS * CHUNK; }

// Calls `visit(to, from, valid)` for each chunk of the K tile `tile` that this thread copies.
// `to` is the chunk's address in `stage`, and `from` its address in X. It is not `valid` if it lies in the padding.
template <typename Visit>
inline void for_each_chunk(const Args& args, char* stage, const Block& block, int tile, Visit visit) {
  // In each pass the block covers a rectangle of pixels, so a thread's chunks lie constant distances apart.
  constexpr int PASS_WIDTH = min(PW, THREADS / CHUNKS / PHASES * PHASES);
  constexpr int PASS_HEIGHT = min(PH, THREADS / CHUNKS / PASS_WIDTH);
  constexpr int PASS_THREADS = PASS_HEIGHT * PASS_WIDTH * CHUNKS;
  // Whether every block's patch lies inside the input along each axis, so that its bounds need no test.
  constexpr bool ROWS_INSIDE = TOP == 0 && (BLOCKS_DOWN - 1) * TH * SH + PH <= IH;
  constexpr bool COLUMNS_INSIDE = LEFT == 0 && (BLOCKS_ACROSS - 1) * TW * SW + PW <= IW;
  constexpr bool CHANNELS_INSIDE = FOLDS_ROW || CHANNELS % BK == 0;

  // This thread's chunk of the first pass: in the patch, and then in the input.
  const int channel = chunk_channel();
  const int x = threadIdx.x / CHUNKS % PASS_WIDTH;
  const int y = PASS_HEIGHT > 1 ? threadIdx.x / CHUNKS / PASS_WIDTH : 0;
  const int input_y = block.top * SH - TOP + y;
  const int input_x = block.left * SW - LEFT + x;
  const int first_offset = y * ROW_PITCH + column_position(x) * PIXEL_PITCH + 2 * channel;
  const Coord first = {{block.image, block.group * CHANNELS + tile * BK + channel, input_y, input_x}};
  const char* first_from = X::address(args, X::offset(first));

  const bool has_chunks = PASS_THREADS == THREADS || threadIdx.x < PASS_THREADS;
  UNROLL for (int dx = 0; dx < PW; dx += PASS_WIDTH) {
    if (!has_chunks || (dx + PASS_WIDTH > PW && dx + x >= PW)) break;
    const bool column_valid = (COLUMNS_INSIDE || within(input_x + dx, IW))
                           && (CHANNELS_INSIDE || tile * BK + channel < CHANNELS);
    UNROLL for (int dy = 0; dy < PH; dy += PASS_HEIGHT) {
      if (dy + PASS_HEIGHT > PH && dy + y >= PH) break;
      // Whole periods are added after the swizzle, where they become a constant in the instruction.
      const int delta = dy * ROW_PITCH + dx / PHASES * PIXEL_PITCH;
      char* to = stage + swizzle(first_offset + delta % SWIZZLE_PERIOD) + delta / SWIZZLE_PERIOD * SWIZZLE_PERIOD;
      const char* from = first_from + 2LL * X::offset(Coord{{0, 0, dy, dx}});
      visit(to, from, column_valid && (ROWS_INSIDE || within(input_y + dy, IH)));
    }
  }
}

// Starts the asynchronous copies of the K tile `tile` to `stage`: the patch if `with_patch`, and any staged weights.
// Pixels outside the input become zeros.
inline void load_tile(const Args& args, char* stage, const Block& block, int tile, bool with_patch = true) {
  if (with_patch) {
    for_each_chunk(args, stage, block, tile, [](char* to, const char* from, bool valid) {
      copy_async<2 * CHUNK>(to, from, valid);
    });
  }
  UNROLL for (int n = 0; n < (WEIGHTS_STAGED ? WN : 0); n++) {
    UNROLL for (int first = 0; first < TILE_WORDS; first += THREADS) {
      if (first + THREADS > TILE_WORDS && first + threadIdx.x >= TILE_WORDS) break;
      copy_async<16>((uint4*)(stage + PATCH_BYTES) + threadIdx.x + (n * TILE_WORDS + first),
                     block.weights + threadIdx.x + tile * TILE_WORDS + (n * K_TILES * TILE_WORDS + first), true);
    }
  }
}

// A network's weights do not stay in L2 from one frame to the next, and the ring is too short to hide DRAM's latency.
// So the weights are prefetched into L2 this many steps before the ring loads them.
constexpr int PREFETCH_STEPS = WEIGHTS_STAGED ? 0 : min(16, K_TILES * K_STEPS - RING_STEPS);

// Prefetches the warp's weights for `count` steps, at most 8, into L2. `first_step` counts through all K tiles.
// All patches use the same weights, so only the warps that have the output's first pixels prefetch.
inline void prefetch_weights(const Block& block, const Warp& warp, int first_step, int count) {
  const bool has_first_pixels = block.image == 0 && block.top == 0 && block.left == 0 && warp.m == 0;
  const int step = first_step + warp.lane / 4;
  const uint4* cache_line =
      block.weights + warp.n * K_TILES * TILE_WORDS + step * STEP_WORDS + warp.k_slice * TN * 32 + warp.lane % 4 * 8;
  UNROLL for (int n = 0; n < TN; n++) {
    prefetch_if(cache_line + n * 32, has_first_pixels && warp.lane / 4 < count && step < K_TILES * K_STEPS);
  }
}

// The offset in the patch of the row that this lane passes to `ldmatrix`, for the warp's A fragment `m` in step 0.
inline int a_row_offset(const Warp& warp, int m) {
  const unsigned pixel = min((warp.m * TM + m) * 16 + warp.lane % 16, TH * TW - 1);
  const unsigned y = TH > 1 ? pixel / TW : 0;
  const unsigned pixel_offset = y * SH * ROW_PITCH + (pixel - y * TW) * (SW / PHASES * PIXEL_PITCH);
  return swizzle(pixel_offset + warp.k_slice * 32 + warp.lane / 16 * 16);
}

// The address of the row that this lane passes to `ldmatrix` in `step`, if its offset in step 0 is `row_offset`.
inline const char* a_row_address(const char* shared, int row_offset, int step) {
  const int tap = step / STEPS_PER_TAP;
  const int k_bytes = step % STEPS_PER_TAP * WK * 32;
  // Only a 1x1 window is swizzled, so there is no other tap.
  if (SWIZZLED) return shared + (row_offset ^ k_bytes);
  const int tap_bytes = FOLDS_ROW ? tap * DH * ROW_PITCH
                                  : tap / KW * DH * ROW_PITCH + column_position(tap % KW * DW) * PIXEL_PITCH;
  return shared + row_offset + tap_bytes + k_bytes;
}

// Adds the accumulators of all WK slices of K into those of slice 0, through shared memory.
// Returns whether the calling warp is in slice 0, and so has results. The whole block must call this.
inline bool reduce_k_slices(char* shared, const Warp& warp, Accumulators& acc) {
  if (WK == 1) return true;
  constexpr int SLICE_THREADS = THREADS / WK;
  struct __align__(16) Fragment { Accumulator values[4]; };
  constexpr int FRAGMENTS = 2 * TM * TN;
  Fragment* const exchange = (Fragment*)shared + threadIdx.x % SLICE_THREADS;
  __syncthreads();
  if (warp.k_slice > 0) {
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
      const Accumulator (&values)[4] = acc[i / (2 * TN)][i % (2 * TN)];
      exchange[((warp.k_slice - 1) * FRAGMENTS + i) * SLICE_THREADS] =
          Fragment{{values[0], values[1], values[2], values[3]}};
    }
  }
  __syncthreads();
  if (warp.k_slice > 0) return false;
  UNROLL for (int other = 0; other < WK - 1; other++) {
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
      const Fragment partial = exchange[(other * FRAGMENTS + i) * SLICE_THREADS];
      UNROLL for (int l = 0; l < 4; l++) acc[i / (2 * TN)][i % (2 * TN)][l] += partial.values[l];
    }
  }
  return true;
}

// A lane has accumulators for 2 * TM pixels by 4 * TN filters. `own_filter` is an index among those filters.
// Returns the index of that filter within the group.
// The weights are permuted so that a lane has V adjacent filters.
inline int filter_of(const Block& block, const Warp& warp, int own_filter) {
  return (block.filter_block * WN + warp.n) * 16 * TN + own_filter / V * 4 * V + warp.lane % 4 * V + own_filter % V;
}

// Sets the accumulators of K slice 0 to the bias, and those of the other slices to 0.
inline void init_accumulators(const Args& args, const Block& block, const Warp& warp, Accumulators& acc) {
  UNROLL for (int own_filter = 0; own_filter < 4 * TN; own_filter += STORE_WIDTH) {
    const int filter = min(filter_of(block, warp, own_filter), FILTERS - STORE_WIDTH);
    const Vec<STORE_WIDTH> bias = Bias::load<1, STORE_WIDTH>(args, Coord{{0, block.group * FILTERS + filter}});
    UNROLL for (int pixel = 0; pixel < 2 * TM; pixel++) {
      UNROLL for (int l = 0; l < STORE_WIDTH; l++) {
        acc[pixel / 2][(own_filter + l) / 2][pixel % 2 * 2 + (own_filter + l) % 2] = warp.k_slice == 0 ? bias.v[l] : 0;
      }
    }
  }
}

// Calls `store(at, pixel, values, extras, exists)` for this lane's accumulators, STORE_WIDTH filters at a time.
// `at` is their position in the output, and `pixel` their pixel's index in the block.
// `exists` is false for a pixel past the block's TH by TW, or outside the output.
template <typename Store>
inline void for_each_result(const Args& args, const Block& block, const Warp& warp, const Accumulators& acc,
                            Store store) {
  const unsigned first_pixel = warp.m * TM * 16 + warp.lane / 4;
  // Whether the warps' fragments divide the output exactly, so that its bounds need no test.
  constexpr bool WHOLE_PIXELS = TH * TW == 16 * TM * WM && OH % TH == 0 && OW % TW == 0;
  constexpr bool WHOLE_FILTERS = FILTERS % (16 * TN * WN) == 0;
  UNROLL for (int own_filter = 0; own_filter < 4 * TN; own_filter += STORE_WIDTH) {
    const int filter = filter_of(block, warp, own_filter);
    if (!WHOLE_FILTERS && filter >= FILTERS) break;
    UNROLL for (int first = 0; first < 2 * TM; first += EPILOGUE_BATCH) {
      Coord at[EPILOGUE_BATCH];
      bool exists[EPILOGUE_BATCH];
      Extras extras[EPILOGUE_BATCH];
      UNROLL for (int i = 0; i < EPILOGUE_BATCH; i++) {
        const unsigned pixel = first_pixel + (first + i) * 8;
        const unsigned y = TH > 1 ? pixel / TW : 0;
        const unsigned x = pixel - y * TW;
        exists[i] = WHOLE_PIXELS || (pixel < TH * TW && block.top + y < OH && block.left + x < OW);
        // A pixel that does not exist loads the extra inputs of pixel 0. With no branch around them, the loads overlap.
        at[i] = Coord{{block.image, block.group * FILTERS + filter, exists[i] ? int(block.top + y) : 0,
                       exists[i] ? int(block.left + x) : 0}};
        extras[i] = load_extras<1, STORE_WIDTH>(args, at[i]);
      }
      UNROLL for (int i = 0; i < EPILOGUE_BATCH; i++) {
        Results values;
        UNROLL for (int l = 0; l < STORE_WIDTH; l++) {
          values.v[l] = acc[(first + i) / 2][(own_filter + l) / 2][(first + i) % 2 * 2 + (own_filter + l) % 2];
        }
        store(at[i], first_pixel + (first + i) * 8, values, extras[i], exists[i]);
      }
    }
  }
}

// A prologue has hooks with which `main_loop` produces or transforms the patch. This one does nothing.
struct NoPrologue {
  // Whether `load` writes the patch, which then has only one K tile and is not copied from X.
  static constexpr bool LOADS_INPUT = false;
  // Called once, before the first K tile.
  void load(const Args&, char*, const Block&) const {}
  // Called one K tile ahead, to load whatever `apply` will need for that tile.
  void prepare(const Args&, const Block&, int) {}
  // Called for each K tile, once the thread's own copies have arrived in shared memory.
  void apply(const Args&, char*, const Block&, int) const {}
};

// The pipelined loop over all K tiles. It leaves the bias plus the products of the warp's K slice in `acc`.
template <typename Prologue>
inline void main_loop(const Args& args, char* shared, const Block& block, const Warp& warp, Accumulators& acc,
                      Prologue prologue) {
  UNROLL for (int tile = 0; tile < STAGES - 1; tile++) {
    if (tile < K_TILES) load_tile(args, shared + tile * STAGE_BYTES, block, tile, !Prologue::LOADS_INPUT);
    commit_copies();
  }
  prologue.load(args, shared, block);
  prologue.prepare(args, block, 0);
  // This lane's word among a step's weights. One word holds its part of two B fragments.
  const unsigned lane_word = warp.k_slice * TN * 32 + warp.lane;
  const uint4* weights = block.weights + warp.n * K_TILES * TILE_WORDS + lane_word;
  uint4 ring[RING_STEPS][TN];
  UNROLL for (int i = 0; i < (WEIGHTS_STAGED ? 0 : RING_STEPS * TN); i++) {
    ring[i / TN][i % TN] = __ldg(weights + i / TN * STEP_WORDS + i % TN * 32);
  }
  init_accumulators(args, block, warp, acc);
  UNROLL for (int step = 0; step < PREFETCH_STEPS; step += 8) prefetch_weights(block, warp, RING_STEPS + step, 8);
  // These offsets also include that of the current stage.
  int row_offsets[TM];
  UNROLL for (int m = 0; m < TM; m++) row_offsets[m] = a_row_offset(warp, m);

  NO_UNROLL for (unsigned tile = 0; tile < K_TILES; tile++, weights += TILE_WORDS) {
    await_copies<STAGES - 2>();
    prologue.apply(args, shared + tile % STAGES * STAGE_BYTES, block, tile);
    if (tile + 1 < K_TILES) prologue.prepare(args, block, tile + 1);
    __syncthreads();
    if (tile + STAGES - 1 < K_TILES) {
      load_tile(args, shared + (tile + STAGES - 1) % STAGES * STAGE_BYTES, block, tile + STAGES - 1);
    }
    commit_copies();
    const char* stage = shared + tile % STAGES * STAGE_BYTES;
    UNROLL for (int step = 0; step < K_STEPS; step++) {
      const int prefetch_step = step + RING_STEPS + PREFETCH_STEPS;
      const bool prefetches = !WEIGHTS_STAGED && step % 8 == 0 && prefetch_step < K_TILES * K_STEPS;
      if (prefetches) prefetch_weights(block, warp, tile * K_STEPS + prefetch_step, min(8, K_STEPS - step));
      uint4 (&b)[TN] = ring[step % RING_STEPS];
      const uint4* staged = (const uint4*)(stage + PATCH_BYTES) + warp.n * TILE_WORDS + lane_word + step * STEP_WORDS;
      UNROLL for (int n = 0; n < (WEIGHTS_STAGED ? TN : 0); n++) b[n] = staged[n * 32];
      unsigned a[TM][4];
      UNROLL for (int m = 0; m < TM; m++) ldmatrix(a[m], a_row_address(shared, row_offsets[m], step));
      UNROLL for (int n = 0; n < TN; n++) {
        UNROLL for (int m = 0; m < TM; m++) {
          mma(acc[m][2 * n], a[m], b[n].x, b[n].y);
          mma(acc[m][2 * n + 1], a[m], b[n].z, b[n].w);
        }
        // The weights' buffer ends with padding, so the ring may load past the last step.
        const bool refills_ring = !WEIGHTS_STAGED && (K_TILES > 1 || step + RING_STEPS < K_STEPS);
        if (refills_ring) b[n] = __ldg(weights + (step + RING_STEPS) * STEP_WORDS + n * 32);
      }
    }
    UNROLL for (int m = 0; m < TM; m++) row_offsets[m] += ((tile + 1) % STAGES ? 1 : 1 - STAGES) * STAGE_BYTES;
  }
}

// Computes the block's results, and stores them in Out through the epilogue, straight from the registers.
template <typename Prologue> inline void convolve_patch(const Args& args, char* shared, Prologue prologue) {
  const Block block = this_block(args);
  const Warp warp = this_warp();
  Accumulators acc;
  main_loop(args, shared, block, warp, acc, prologue);
  if (!reduce_k_slices(shared, warp, acc)) return;
  const auto store = [&](const Coord& at, int, const Results& values, const Extras& extras, bool exists) {
    store_result<1, STORE_WIDTH>(args, at, values, extras, exists);
  };
  for_each_result(args, block, warp, acc, store);
}
