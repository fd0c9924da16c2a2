// The parts of a convolution on an Orin's tensor cores that reads its input once: fp16 NHWC in, fp32 sums.
//
// A block copies the patch of the input that its TH by TW results need into shared memory, BK channels at
// a time. Every tap of the window then lies a constant number of bytes from a result's first one, so the
// loop over the terms computes no address. Where `Sum` is `int`, each fp16 term stands for two INT8 ones.
//
// The other constants in front of it:
//   WM, WN, WK   the ways in which a block's warps split its pixels, its filters and each tile's channels
//   TM, TN       a warp has 16 TM pixels and 16 TN filters
//   PH, PW       the patch's size in pixels
//   LINE, PIXEL  the bytes from one of its rows, and from one of its pixels, to the next
//   THIN         the input has so few channels that a whole row of the window counts as one tap of BK terms
//   STAGES       the buffers that the tiles of channels stream through
//   STAGED       whether the weights go through them too; else a warp holds those of its next RING steps
//   CHUNK        the neighbouring channels that one copy moves
//   V, STORED    a lane's sums are of V neighbouring filters, of which it stores so many at once
//   AHEAD        the pixels whose side tensors a lane reads before it stores any
//   DEPTH, FILTERS   the channels and the filters of a group
//
// The weights lie in the order in which the lanes of a warp take them: see `Fragments` in weights.rs.

constexpr int TILES = THIN ? 1 : ceil_div(DEPTH, BK), PER_TAP = BK / 16 / WK, STEPS = (THIN ? KH : KH * KW) * PER_TAP;
constexpr int ACROSS = ceil_div(OW, TW), DOWN = ceil_div(OH, TH), COLUMNS = ceil_div(FILTERS, 16 * TN * WN);
// The 16-byte words of one warp's filters, for a step and for a tile.
constexpr int STEP_WORDS = WK * TN * 32, TILE_WORDS = STEPS * STEP_WORDS;
constexpr int PATCH_BYTES = ceil_div(PH * LINE, 128) * 128, STAGE_BYTES = PATCH_BYTES + (STAGED ? 16 * WN * TILE_WORDS : 0);
// Eight pixels must cover all banks. Either each is padded, or it has its groups of 8 channels in another order.
constexpr bool SWIZZLED = !THIN && PIXEL == 2 * BK;

// Where a block's results start, and its weights.
struct Block { int image, top, left, group, column; const uint4* weights; };

// A thread's lane, and its warp's place in the block.
struct Warp { unsigned lane, row, column, slice; };

typedef Sum Sums[TM][2 * TN][4];

// A column's place in its row. Those that a strided window meets with the same tap lie side by side.
constexpr int APART = THIN ? 1 : SW;
constexpr int column_place(unsigned x) { return x % APART * ceil_div(PW, APART) + x / APART; }

// The order of the groups repeats after so many bytes.
constexpr int PERIOD = SWIZZLED ? 2048 : 1;
inline int swizzled(unsigned place) { return SWIZZLED ? place ^ place / 128 / ceil_div(BK, 64) % min(BK / 8, 8) * 16 : place; }

// `column` counts through the blocks of filters of all groups.
inline Block block_at(const Args& args, unsigned column, int image, int top, int left) {
  return {image, top, left, int(column / COLUMNS), int(column % COLUMNS), (const uint4*)args.pointer[WEIGHTS] + column * WN * TILES * TILE_WORDS};
}

// The block, in a grid that has one for each patch and each column.
inline Block this_block(const Args& args) {
  const unsigned place = blockIdx.x / (GROUPS * COLUMNS);
  const int image = BATCH > 1 ? place / (ACROSS * DOWN) : 0;
  return block_at(args, blockIdx.x % (GROUPS * COLUMNS), image, place / ACROSS % DOWN * TH, place % ACROSS * TW);
}

inline Warp this_warp() {
  const unsigned index = threadIdx.x / 32;
  return {threadIdx.x % 32, index % WM, index / WM % WN, WK > 1 ? index / (WM * WN) : 0};
}

// A pixel of a tile has so many pieces of CHUNK channels, and a thread copies the same one of each pixel.
constexpr int PIECES = (THIN ? DEPTH : BK) / CHUNK;
inline int own_channel() { return threadIdx.x % PIECES * CHUNK; }

// Calls `visit(to, from, valid)` for each of this thread's pieces of a tile. One outside the input is not valid.
// The threads cover ROWS by WIDTH pixels in each pass, so that a thread's pieces lie constant distances apart.
template <typename Visit> inline void each_piece(const Args& args, char* stage, const Block& block, int tile, Visit visit) {
  constexpr int WIDTH = min(PW, THREADS / PIECES / APART * APART), ROWS = min(PH, THREADS / PIECES / WIDTH);
  constexpr bool ROWS_FIT = TOP == 0 && (DOWN - 1) * TH * SH + PH <= IH, COLUMNS_FIT = LEFT == 0 && (ACROSS - 1) * TW * SW + PW <= IW;
  const int channel = own_channel(), x = threadIdx.x / PIECES % WIDTH, y = ROWS > 1 ? threadIdx.x / PIECES / WIDTH : 0;
  const int top = block.top * SH - TOP + y, left = block.left * SW - LEFT + x, place = y * LINE + column_place(x) * PIXEL + 2 * channel;
  const char* first = X::address(args, X::offset(At{{block.image, block.group * DEPTH + tile * BK + channel, top, left}}));
  const bool copies = ROWS * WIDTH * PIECES == THREADS || threadIdx.x < ROWS * WIDTH * PIECES;
  UNROLL for (int across = 0; across < PW; across += WIDTH) {
    if (!copies || (across + WIDTH > PW && across + x >= PW)) break;
    const bool valid = (COLUMNS_FIT || within(left + across, IW)) && (THIN || DEPTH % BK == 0 || tile * BK + channel < DEPTH);
    UNROLL for (int down = 0; down < PH; down += ROWS) {
      if (down + ROWS > PH && down + y >= PH) break;
      const int further = down * LINE + across / APART * PIXEL;
      visit(stage + swizzled(place + further % PERIOD) + further / PERIOD * PERIOD, first + 2LL * X::offset(At{{0, 0, down, across}}),
            valid && (ROWS_FIT || within(top + down, IH)));
    }
  }
}

// Starts a tile's copies. What lies outside the input becomes zeros.
inline void load_tile(const Args& args, char* stage, const Block& block, int tile, bool with_input = true) {
  if (with_input) each_piece(args, stage, block, tile, [](char* to, const char* from, bool valid) { copy_async<2 * CHUNK>(to, from, valid); });
  UNROLL for (int column = 0; column < (STAGED ? WN : 0); column++) {
    UNROLL for (int first = 0; first < TILE_WORDS; first += THREADS) {
      if (first + THREADS > TILE_WORDS && first + threadIdx.x >= TILE_WORDS) break;
      copy_async<16>((uint4*)(stage + PATCH_BYTES) + threadIdx.x + (column * TILE_WORDS + first),
                     block.weights + threadIdx.x + tile * TILE_WORDS + (column * TILES * TILE_WORDS + first), true);
    }
  }
}

// A frame finds the weights in memory, which is too far away for the ring. So the first warp that needs
// some weights asks the L2 cache for them, so many steps before the ring does.
constexpr int PREFETCHED_STEPS = STAGED ? 0 : min(16, TILES * STEPS - RING);

// Asks for up to 8 steps from the step `first` on, which counts through all tiles.
inline void prefetch_weights(const Block& block, const Warp& warp, int first, int count) {
  const bool leads = block.image == 0 && block.top == 0 && block.left == 0 && warp.row == 0;
  const int step = first + warp.lane / 4;
  const uint4* line = block.weights + warp.column * TILES * TILE_WORDS + step * STEP_WORDS + warp.slice * TN * 32 + warp.lane % 4 * 8;
  UNROLL for (int n = 0; n < TN; n++) prefetch_if(line + n * 32, leads && warp.lane / 4 < count && step < TILES * STEPS);
}

// The place in a patch of the line that this lane names, of a warp's fragment `m` of pixels.
inline int first_tap(const Warp& warp, int m) {
  const unsigned pixel = min((warp.row * TM + m) * 16 + warp.lane % 16, TH * TW - 1), y = TH > 1 ? pixel / TW : 0;
  return swizzled(y * SH * LINE + (pixel - y * TW) * (SW / APART * PIXEL) + warp.slice * 32 + warp.lane / 16 * 16);
}

// The same for the terms of `step`.
inline const char* tap_of(const char* shared, int first, int step) {
  const int tap = step / PER_TAP, terms = step % PER_TAP * WK * 32;
  if (SWIZZLED) return shared + (first ^ terms);
  return shared + first + (THIN ? tap * DH * LINE : tap / KW * DH * LINE + column_place(tap % KW * DW) * PIXEL) + terms;
}

// The first slice's warps take over the sums of the others. It says whether this warp is one of them.
inline bool join_slices(char* shared, const Warp& warp, Sums& sums) {
  if (WK == 1) return true;
  constexpr int TAKERS = THREADS / WK;
  struct __align__(16) Fragment { Sum sums[4]; };
  constexpr int FRAGMENTS = 2 * TM * TN;
  Fragment* const place = (Fragment*)shared + threadIdx.x % TAKERS;
  __syncthreads();
  if (warp.slice > 0) {
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
      const Sum (&own)[4] = sums[i / (2 * TN)][i % (2 * TN)];
      place[((warp.slice - 1) * FRAGMENTS + i) * TAKERS] = Fragment{{own[0], own[1], own[2], own[3]}};
    }
  }
  __syncthreads();
  if (warp.slice > 0) return false;
  UNROLL for (int other = 0; other < WK - 1; other++) {
    UNROLL for (int i = 0; i < FRAGMENTS; i++) {
      const Fragment theirs = place[(other * FRAGMENTS + i) * TAKERS];
      UNROLL for (int l = 0; l < 4; l++) sums[i / (2 * TN)][i % (2 * TN)][l] += theirs.sums[l];
    }
  }
  return true;
}

// The filter within its group that a lane's sum number `own` of each pixel belongs to.
inline int filter_of(const Block& block, const Warp& warp, int own) {
  return (block.column * WN + warp.column) * 16 * TN + own / V * 4 * V + warp.lane % 4 * V + own % V;
}

// The first slice's sums start from the bias, which arrives while the first tile does.
inline void start_sums(const Args& args, const Block& block, const Warp& warp, Sums& sums) {
  UNROLL for (int own = 0; own < 4 * TN; own += STORED) {
    const int filter = min(filter_of(block, warp, own), FILTERS - STORED);
    const Vec<STORED> bias = Bias::load<1, STORED>(args, At{{0, block.group * FILTERS + filter}});
    UNROLL for (int pixel = 0; pixel < 2 * TM; pixel++) {
      UNROLL for (int l = 0; l < STORED; l++) sums[pixel / 2][(own + l) / 2][pixel % 2 * 2 + (own + l) % 2] = warp.slice == 0 ? bias.v[l] : 0;
    }
  }
}

// Calls `store(at, pixel, values, sides, exists)` for a warp's sums, STORED at a time.
// `pixel` counts through all pixels of the block's fragments, of which the last may not exist.
template <typename Store> inline void each_result(const Args& args, const Block& block, const Warp& warp, const Sums& sums, Store store) {
  const unsigned first_pixel = warp.row * TM * 16 + warp.lane / 4;
  constexpr bool WHOLE_PIXELS = TH * TW == 16 * TM * WM && OH % TH == 0 && OW % TW == 0, WHOLE_FILTERS = FILTERS % (16 * TN * WN) == 0;
  UNROLL for (int own = 0; own < 4 * TN; own += STORED) {
    const int filter = filter_of(block, warp, own);
    if (!WHOLE_FILTERS && filter >= FILTERS) break;
    // Side tensors are read whether the pixel exists or not, so that their loads need not wait for one another.
    UNROLL for (int first = 0; first < 2 * TM; first += AHEAD) {
      At at[AHEAD];
      bool exists[AHEAD];
      Sides<STORED> sides[AHEAD];
      UNROLL for (int i = 0; i < AHEAD; i++) {
        const unsigned pixel = first_pixel + (first + i) * 8, y = TH > 1 ? pixel / TW : 0, x = pixel - y * TW;
        exists[i] = WHOLE_PIXELS || (pixel < TH * TW && block.top + y < OH && block.left + x < OW);
        at[i] = At{{block.image, block.group * FILTERS + filter, exists[i] ? int(block.top + y) : 0, exists[i] ? int(block.left + x) : 0}};
        sides[i] = fetch<1, STORED>(args, at[i]);
      }
      UNROLL for (int i = 0; i < AHEAD; i++) {
        Vec<STORED> values;
        UNROLL for (int l = 0; l < STORED; l++) values.v[l] = sums[(first + i) / 2][(own + l) / 2][(first + i) % 2 * 2 + (own + l) % 2];
        store(at[i], first_pixel + (first + i) * 8, values, sides[i], exists[i]);
      }
    }
  }
}

// A prologue changes each tile of the input in shared memory. It can `fetch` what it needs a tile ahead.
// One that LOADS writes the input's only tile itself.
struct NoPrologue {
  static constexpr bool LOADS = false;
  void load(const Args&, char*, const Block&) const {}
  void fetch(const Args&, const Block&, int) {}
  void apply(const Args&, char*, const Block&, int) const {}
};

// Sums the bias and the products of the block's patch and its filters.
template <typename Prologue>
inline void multiply_patch(const Args& args, char* shared, const Block& block, const Warp& warp, Sums& sums, Prologue prologue) {
  UNROLL for (int tile = 0; tile < STAGES - 1; tile++) {
    if (tile < TILES) load_tile(args, shared + tile * STAGE_BYTES, block, tile, !Prologue::LOADS);
    commit_copies();
  }
  prologue.load(args, shared, block);
  prologue.fetch(args, block, 0);
  const unsigned own_word = warp.slice * TN * 32 + warp.lane;
  const uint4* weights = block.weights + warp.column * TILES * TILE_WORDS + own_word;
  uint4 ring[RING][TN];
  UNROLL for (int i = 0; i < (STAGED ? 0 : RING * TN); i++) ring[i / TN][i % TN] = __ldg(weights + i / TN * STEP_WORDS + i % TN * 32);
  start_sums(args, block, warp, sums);
  UNROLL for (int step = 0; step < PREFETCHED_STEPS; step += 8) prefetch_weights(block, warp, RING + step, 8);
  int firsts[TM];
  UNROLL for (int m = 0; m < TM; m++) firsts[m] = first_tap(warp, m);

  _Pragma("unroll 1") for (unsigned tile = 0; tile < TILES; tile++, weights += TILE_WORDS) {
    await_copies<STAGES - 2>();
    prologue.apply(args, shared + tile % STAGES * STAGE_BYTES, block, tile);
    if (tile + 1 < TILES) prologue.fetch(args, block, tile + 1);
    __syncthreads();
    if (tile + STAGES - 1 < TILES) load_tile(args, shared + (tile + STAGES - 1) % STAGES * STAGE_BYTES, block, tile + STAGES - 1);
    commit_copies();
    const char* stage = shared + tile % STAGES * STAGE_BYTES;
    UNROLL for (int step = 0; step < STEPS; step++) {
      const int ahead = step + RING + PREFETCHED_STEPS;
      if (!STAGED && step % 8 == 0 && ahead < TILES * STEPS) prefetch_weights(block, warp, tile * STEPS + ahead, min(8, STEPS - step));
      uint4 (&filters)[TN] = ring[step % RING];
      const uint4* staged = (const uint4*)(stage + PATCH_BYTES) + warp.column * TILE_WORDS + own_word + step * STEP_WORDS;
      UNROLL for (int n = 0; n < (STAGED ? TN : 0); n++) filters[n] = staged[n * 32];
      unsigned pixels[TM][4];
      UNROLL for (int m = 0; m < TM; m++) load_matrices(pixels[m], tap_of(shared, firsts[m], step));
      UNROLL for (int n = 0; n < TN; n++) {
        UNROLL for (int m = 0; m < TM; m++) {
          multiply_matrices(sums[m][2 * n], pixels[m], filters[n].x, filters[n].y);
          multiply_matrices(sums[m][2 * n + 1], pixels[m], filters[n].z, filters[n].w);
        }
        // The weights end with RING steps of padding.
        if (!STAGED && (TILES > 1 || step + RING < STEPS)) filters[n] = __ldg(weights + (step + RING) * STEP_WORDS + n * 32);
      }
    }
    UNROLL for (int m = 0; m < TM; m++) firsts[m] += ((tile + 1) % STAGES ? 1 : 1 - STAGES) * STAGE_BYTES;
  }
}

// A whole block's work, where the results go straight from the registers through the epilogue to memory.
template <typename Prologue> inline void convolve_patch(const Args& args, char* shared, Prologue prologue) {
  const Block block = this_block(args);
  const Warp warp = this_warp();
  Sums sums;
  multiply_patch(args, shared, block, warp, sums, prologue);
  if (!join_slices(shared, warp, sums)) return;
  each_result(args, block, warp, sums, [&](const At& at, int, const Vec<STORED>& values, const Sides<STORED>& sides, bool exists) {
    finish<1, STORED>(args, at, values, sides, exists);
  });
}
