// A 1x1 convolution with `mma.sync` (sm_80 and later) of pixels that are in shared memory with all their channels.
// It follows shared_pixels.cu. The entry point is in a file that fuses it with other steps.
//
// A block's work is cut into warp tiles, which are dealt out to its warps. There is no barrier between warp tiles,
// so one warp's epilogue overlaps another's MMAs. The MMAs' A matrix is the pixels, and their B matrix is the weights.
//
// Generated declarations:
//   CHANNELS, FILTERS     the layer's input channels and filters
//   OH, OW                the output's height and width
//   PIXELS, PIXEL_PITCH   the pixels of a block, and the bytes from one to the next in shared memory
//   CHUNK                 the adjacent channels that one copy moves
//   TM, TN                a warp tile has TM fragments of 16 pixels, and TN fragments of 16 filters
//   FILTER_BLOCKS         the blocks that split the filters of the same pixels. `filter_block` is one of them
//   TILE_COLUMNS          the warp tiles that cover one block's filters
//   WEIGHTS               the slot of the weights, in the order of `Fragments` in weights.rs
//   RING_STEPS            the K steps of 16 whose weights a warp loads ahead into a ring of registers
//   Accumulator, Bias     the accumulators' type and first value. With `int`, an fp16 element is two INT8 ones
//   V, STORE_WIDTH        the adjacent filters that a lane has results for, and how many it stores at once
//   EPILOGUE_BATCH        the pixels whose extra inputs a lane loads before it stores any result

constexpr int WARPS = THREADS / 32;
constexpr int K_STEPS = ceil_div(CHANNELS, 16);
// The K loop makes passes over the ring, of RING_STEPS steps each.
constexpr int RING_PASSES = ceil_div(K_STEPS, RING_STEPS);
// The warp tiles that cover a block's pixels, and all of its warp tiles. They are numbered column by column.
constexpr int TILE_ROWS = ceil_div(PIXELS, 16 * TM);
constexpr int WARP_TILES = TILE_ROWS * TILE_COLUMNS;
// The shared memory that the block's pixels take.
constexpr int INPUT_BYTES = PIXELS * PIXEL_PITCH;
// The 16-byte words of a warp tile's weights: for one step, and for one pass over the ring.
constexpr int STEP_WORDS = TN * 32;
constexpr int PASS_WORDS = RING_STEPS * STEP_WORDS;
// A network's weights do not stay in L2 from one frame to the next, so they are prefetched this many passes ahead.
constexpr int PREFETCH_PASSES = min(RING_PASSES, ceil_div(12, RING_STEPS) + 1);

// A warp tile's accumulator fragments, of 16 pixels by 8 filters each.
typedef Accumulator Accumulators[TM][2 * TN][4];

// The results that a lane stores at once, and the epilogue's extra inputs for them.
typedef Vec<STORE_WIDTH> Results;
typedef ExtraInputs<STORE_WIDTH> Extras;

// The first weights and the bias of a warp's next warp tile, which it loads into registers in advance.
struct Preloaded {
  uint4 ring[RING_STEPS][TN];
  Vec<STORE_WIDTH> bias[4 * TN / STORE_WIDTH];
};

// The position of one of the block's pixels in the layer's input and output.
struct Location {
  Coord at;
  bool exists;  // false if the pixel lies outside those tensors
};

// Starts the asynchronous copies of the block's pixels from X to `pixels`. `locate(pixel)` gives a `Location`.
// Pixels that do not exist, and the channels that pad K to a multiple of 16, become zeros.
template <typename Locate> inline void copy_pixels(const Args& args, char* pixels, Locate locate) {
  constexpr unsigned CHUNKS = 16 * K_STEPS / CHUNK;
  // A pixel's threads copy up to 128 adjacent bytes at a time, and each of them locates the pixel only once.
  constexpr unsigned THREADS_PER_PIXEL = min(CHUNKS & -CHUNKS, 8 * 8 / CHUNK);
  const int first_channel = threadIdx.x % THREADS_PER_PIXEL * CHUNK;
  UNROLL_BY(2) for (int pixel = threadIdx.x / THREADS_PER_PIXEL; pixel < PIXELS; pixel += THREADS / THREADS_PER_PIXEL) {
    const Location location = locate(pixel);
    const char* from = X::address(args, X::offset(location.at) + first_channel);
    char* to = pixels + pixel * PIXEL_PITCH + 2 * first_channel;
    UNROLL_BY(16) for (int channel = 0; channel < 16 * K_STEPS; channel += THREADS_PER_PIXEL * CHUNK) {
      copy_async<2 * CHUNK>(to + 2 * channel, from + 2 * channel,
                            location.exists && (CHANNELS % 16 == 0 || first_channel + channel < CHANNELS));
    }
  }
  commit_copies();
}

// Zeros the channels that pad K to a multiple of 16. A block needs this unless it calls `copy_pixels`.
inline void zero_padding_channels(char* pixels) {
  for (unsigned pixel = threadIdx.x; CHANNELS % 16 != 0 && pixel < PIXELS; pixel += THREADS) {
    UNROLL for (int channel = CHANNELS; channel < 16 * K_STEPS; channel += 2) {
      *(unsigned*)(pixels + pixel * PIXEL_PITCH + 2 * channel) = 0;
    }
  }
}

// The column of 16 * TN filters, among all of the layer's, that the block's warp tile `tile` computes.
// A `tile` past the block's last one gets the last one's column.
inline unsigned column_of(unsigned filter_block, unsigned tile) {
  return filter_block * TILE_COLUMNS + min(tile, WARP_TILES - 1) / TILE_ROWS;
}

// The address of the weights for a column of 16 * TN filters.
inline const uint4* weights_of(const Args& args, unsigned column) {
  return (const uint4*)args.pointer[WEIGHTS] + column * K_STEPS * STEP_WORDS;
}

// A lane has accumulators for 2 * TM pixels by 4 * TN filters. `own_filter` is an index among those filters.
// Returns the index of that filter in the layer.
// The weights are permuted so that a lane has V adjacent filters.
inline int filter_of(unsigned column, int own_filter) {
  return column * 16 * TN + own_filter / V * 4 * V + threadIdx.x % 4 * V + own_filter % V;
}

// Loads the bias of this lane's filters in `column`.
inline void load_bias(const Args& args, unsigned column, Preloaded& preloaded) {
  UNROLL for (int own_filter = 0; own_filter < 4 * TN; own_filter += STORE_WIDTH) {
    const int filter = min(filter_of(column, own_filter), FILTERS - STORE_WIDTH);
    preloaded.bias[own_filter / STORE_WIDTH] = Bias::load<1, STORE_WIDTH>(args, Coord{{0, filter}});
  }
}

// If `enabled`, the warp prefetches the `weights` of one pass over the ring into L2, a cache line for each lane.
inline void prefetch_pass(const uint4* weights, bool enabled) {
  UNROLL for (int first = 0; first < PASS_WORDS; first += 32 * 8) {
    const unsigned word = first + threadIdx.x % 32 * 8;
    prefetch_if(weights + word, enabled && word < PASS_WORDS);
  }
}

// Prefetches the first weights of each warp's first tile into L2. A block calls this while it works on an earlier step.
inline void prefetch_first_weights(const Args& args, unsigned filter_block) {
  const unsigned tile = threadIdx.x / 32;
  const uint4* weights = weights_of(args, column_of(filter_block, tile));
  UNROLL for (int pass = 0; pass < PREFETCH_PASSES; pass++) {
    // The tiles of a column have the same weights, so only the first of them prefetches.
    prefetch_pass(weights + pass * PASS_WORDS, tile < WARP_TILES && tile % TILE_ROWS == 0);
  }
}

// Loads the first weights and the bias of each warp's first tile.
// A block calls this before the barrier that waits for its pixels, so that the two waits overlap.
inline void preload(const Args& args, unsigned filter_block, Preloaded& preloaded) {
  const unsigned column = column_of(filter_block, threadIdx.x / 32);
  const uint4* weights = weights_of(args, column) + threadIdx.x % 32;
  UNROLL for (int i = 0; i < RING_STEPS * TN; i++) preloaded.ring[i / TN][i % TN] = __ldg(weights + i * 32);
  load_bias(args, column, preloaded);
}

// Sets `acc` to the bias plus the products of the warp tile `tile`, and refills `preloaded` for the warp's next tile.
inline void multiply_tile(const Args& args, const char* pixels, unsigned filter_block, unsigned tile,
                          Preloaded& preloaded, Accumulators& acc) {
  const unsigned lane = threadIdx.x % 32;
  UNROLL for (int own_filter = 0; own_filter < 4 * TN; own_filter++) {
    UNROLL for (int pixel = 0; pixel < 2 * TM; pixel++) {
      acc[pixel / 2][own_filter / 2][pixel % 2 * 2 + own_filter % 2] =
          preloaded.bias[own_filter / STORE_WIDTH].v[own_filter % STORE_WIDTH];
    }
  }
  constexpr bool SEVERAL_TILES_PER_WARP = WARP_TILES > WARPS;
  const bool has_next_tile = SEVERAL_TILES_PER_WARP && tile + WARPS < WARP_TILES;
  const uint4* weights = weights_of(args, column_of(filter_block, tile));
  const uint4* next_weights = weights_of(args, column_of(filter_block, tile + WARPS));
  // The passes after this tile's last one are those of the warp's next tile.
  const auto weights_of_pass = [&](int pass) {
    return pass < RING_PASSES ? weights + pass * PASS_WORDS : next_weights + (pass - RING_PASSES) * PASS_WORDS;
  };

  // For each A fragment, the offset in `pixels` of the row that this lane passes to `ldmatrix` in step 0.
  int row_offsets[TM];
  UNROLL for (int m = 0; m < TM; m++) {
    const int pixel = (tile % TILE_ROWS * TM + m) * 16 + lane % 16;
    const bool may_overrun = ((TILE_ROWS - 1) * TM + m + 1) * 16 > PIXELS;
    row_offsets[m] = (may_overrun ? min(pixel, PIXELS - 1) : pixel) * PIXEL_PITCH + lane / 16 * 16;
  }
  constexpr int LAST_PASS_STEPS = K_STEPS - (RING_PASSES - 1) * RING_STEPS;
  constexpr bool REFILLS_RING = RING_PASSES > 1 || SEVERAL_TILES_PER_WARP;
  NO_UNROLL for (int pass = 0; pass < RING_PASSES; pass++) {
    if (RING_PASSES > 1) {
      prefetch_pass(weights_of_pass(pass + PREFETCH_PASSES),
                    tile % TILE_ROWS == 0 && (has_next_tile || pass + PREFETCH_PASSES < RING_PASSES));
    }
    const uint4* refill = weights_of_pass(pass + 1) + lane;
    UNROLL for (int step = 0; step < RING_STEPS; step++) {
      uint4 (&b)[TN] = preloaded.ring[step];
      if (step < LAST_PASS_STEPS || pass + 1 < RING_PASSES) {
        UNROLL for (int m = 0; m < TM; m++) {
          unsigned a[4];
          ldmatrix(a, pixels + row_offsets[m] + (pass * RING_STEPS + step) * 32);
          UNROLL for (int n = 0; n < TN; n++) {
            mma(acc[m][2 * n], a, b[n].x, b[n].y);
            mma(acc[m][2 * n + 1], a, b[n].z, b[n].w);
          }
        }
      }
      // The weights' buffer ends with padding, so the last pass may load past its column.
      UNROLL for (int n = 0; n < (REFILLS_RING ? TN : 0); n++) b[n] = __ldg(refill + step * STEP_WORDS + n * 32);
    }
  }
  if (SEVERAL_TILES_PER_WARP) load_bias(args, column_of(filter_block, tile + WARPS), preloaded);
}

// Computes the block's results, and calls `store(pixel, location, values, extras)` for STORE_WIDTH filters at a time.
// `pixel` is an index in the block. `location.exists` is also false if that is PIXELS or more.
template <typename Locate, typename Store>
inline void for_each_result(const Args& args, const char* pixels, unsigned filter_block, Preloaded& preloaded,
                            Locate locate, Store store) {
  constexpr bool WHOLE_FILTERS = FILTERS >= 16 * TN * TILE_COLUMNS * FILTER_BLOCKS;
  NO_UNROLL for (unsigned tile = threadIdx.x / 32; tile < WARP_TILES; tile += WARPS) {
    Accumulators acc;
    multiply_tile(args, pixels, filter_block, tile, preloaded, acc);
    const int first_pixel = tile % TILE_ROWS * TM * 16 + threadIdx.x % 32 / 4;
    UNROLL for (int own_filter = 0; own_filter < 4 * TN; own_filter += STORE_WIDTH) {
      const int filter = filter_of(column_of(filter_block, tile), own_filter);
      if (!WHOLE_FILTERS && filter >= FILTERS) break;
      UNROLL for (int first = 0; first < 2 * TM; first += EPILOGUE_BATCH) {
        Location locations[EPILOGUE_BATCH];
        Extras extras[EPILOGUE_BATCH];
        UNROLL for (int i = 0; i < EPILOGUE_BATCH; i++) {
          const int pixel = first_pixel + (first + i) * 8;
          // The left operand is a constant, which removes the test wherever no tile can overrun.
          const bool in_block = (TILE_ROWS - 1) * TM * 16 + (first + i + 1) * 8 <= PIXELS || pixel < PIXELS;
          locations[i] = locate(pixel);
          locations[i].at.i[1] = filter;
          locations[i].exists = locations[i].exists && in_block;
          extras[i] = load_extras<1, STORE_WIDTH>(args, locations[i].exists ? locations[i].at : Coord{{0, filter}});
        }
        UNROLL for (int i = 0; i < EPILOGUE_BATCH; i++) {
          Results values;
          UNROLL for (int l = 0; l < STORE_WIDTH; l++) {
            values.v[l] = acc[(first + i) / 2][(own_filter + l) / 2][(first + i) % 2 * 2 + (own_filter + l) % 2];
          }
          store(first_pixel + (first + i) * 8, locations[i], values, extras[i]);
        }
      }
    }
  }
}

// Computes the block's filters for its `pixels`, and stores the results in Out through the epilogue.
template <typename Locate>
inline void convolve(const Args& args, const char* pixels, unsigned filter_block, Preloaded& preloaded, Locate locate) {
  const auto store = [&](int, const Location& location, const Results& values, const Extras& extras) {
    store_result<1, STORE_WIDTH>(args, location.at, values, extras, location.exists);
  };
  for_each_result(args, pixels, filter_block, preloaded, locate, store);
}

// Computes all filters for the block's `pixels`, applies the epilogue, and leaves the results for the next layer.
// They go to `to` in shared memory as fp16, with TO_PITCH bytes from one pixel to the next.
template <int TO_PITCH, typename Locate>
inline void convolve_to_shared(const Args& args, const char* pixels, char* to, Preloaded& preloaded, Locate locate) {
  const auto store = [&](int pixel, const Location& location, const Results& values, const Extras& extras) {
    const HalfVec<STORE_WIDTH> results = apply_epilogue_fp16(values, extras);
    if (location.exists) store_shared(to + pixel * TO_PITCH + 2 * location.at.i[1], results);
  };
  for_each_result(args, pixels, 0, preloaded, locate, store);
}

// The `Location` of `pixel` in a block that has consecutive pixels from `first` on, out of TOTAL in all images.
template <int TOTAL> inline Location locate_in_run(int first, int pixel) {
  const bool exists = TOTAL % PIXELS == 0 || first + pixel < TOTAL;
  // If all pixels are in one row, their coordinates need no division.
  if (TOTAL == OW) return {Coord{{0, 0, 0, first + pixel}}, exists};
  return {locate(first + pixel), exists};
}

// The `Location` of `pixel` in a block that has a rectangle WIDTH pixels wide, with its top left at `corner`.
template <int WIDTH> inline Location locate_in_rectangle(const Coord& corner, unsigned pixel) {
  const int y = corner.i[2] + pixel / WIDTH;
  const int x = corner.i[3] + pixel % WIDTH;
  constexpr bool WHOLE_ROWS = OH % (PIXELS / WIDTH) == 0;
  constexpr bool WHOLE_COLUMNS = OW % WIDTH == 0;
  return {Coord{{corner.i[0], 0, y, x}}, (WHOLE_ROWS || y < OH) && (WHOLE_COLUMNS || x < OW)};
}
