// A 1x1 convolution of pixels that lie in shared memory with all their channels, on an Orin's tensor cores.
// It follows shared_pixels.cu.
//
// The work is cut into items of 16 TM pixels by 16 TN filters, which the warps take in turn. No barrier
// lies between items, so one warp's epilogue overlaps another's products. The weights come straight from
// memory, in the order of `Fragments` in weights.rs, and a warp holds those of its next RING steps of 16.
// Where `Sum` is `int`, each fp16 channel stands for two INT8 ones.
//
//   PIXELS, PITCH    the block's pixels, and the bytes from one to the next
//   DEPTH, FILTERS   the layer's channels and filters
//   SHARES, COLUMNS  the blocks that share the filters, and each one's columns of 16 TN
//   CHUNK            the neighbouring channels that one copy moves
//   V, STORED        a lane's sums are of V neighbouring filters, of which it stores so many at once
//   AHEAD            the pixels whose side tensors a lane reads before it stores any

constexpr int WARPS = THREADS / 32;
constexpr int STEPS = ceil_div(DEPTH, 16);
constexpr int TURNS = ceil_div(STEPS, RING);
constexpr int ROWS = ceil_div(PIXELS, 16 * TM);
constexpr int ITEMS = ROWS * COLUMNS;
constexpr int BYTES = PIXELS * PITCH;
// The 16-byte words of a column's weights, for a step and for a turn of the ring.
constexpr int STEP_WORDS = TN * 32;
constexpr int TURN_WORDS = RING * STEP_WORDS;
// A frame finds the weights in memory, so the L2 cache is asked for them so many turns early.
constexpr int PREFETCHED_TURNS = min(TURNS, ceil_div(12, RING) + 1);

typedef Sum Sums[TM][2 * TN][4];

// What a warp has read ahead for its next item.
struct Operands {
  uint4 ring[RING][TN];
  Vec<STORED> bias[4 * TN / STORED];
};

// Where a pixel of the block lies in the layer's tensors. The last blocks' pixels may lie past their end.
struct Place { At at; bool exists; };

// Starts copying the block's pixels from X. `locate(pixel)` gives each one's `Place`.
template <typename Locate> inline void copy_pixels(const Args& args, char* pixels, Locate locate) {
  constexpr unsigned PIECES = 16 * STEPS / CHUNK;
  // Threads that share a pixel take whole sectors, and find the pixel's place once.
  constexpr unsigned LANES = min(PIECES & -PIECES, 8 * 8 / CHUNK);
  const int first_channel = threadIdx.x % LANES * CHUNK;
  _Pragma("unroll 2") for (int pixel = threadIdx.x / LANES; pixel < PIXELS; pixel += THREADS / LANES) {
    const Place place = locate(pixel);
    const char* from = X::address(args, X::offset(place.at) + first_channel);
    char* to = pixels + pixel * PITCH + 2 * first_channel;
    _Pragma("unroll 16") for (int channel = 0; channel < 16 * STEPS; channel += LANES * CHUNK) {
      copy_async<2 * CHUNK>(to + 2 * channel, from + 2 * channel, place.exists && (DEPTH % 16 == 0 || first_channel + channel < DEPTH));
    }
  }
  commit_copies();
}

// Writes zeros past each pixel's last channel, for a block that computes its pixels.
inline void pad_pixels(char* pixels) {
  for (unsigned pixel = threadIdx.x; DEPTH % 16 != 0 && pixel < PIXELS; pixel += THREADS) {
    UNROLL for (int channel = DEPTH; channel < 16 * STEPS; channel += 2) *(unsigned*)(pixels + pixel * PITCH + 2 * channel) = 0;
  }
}

inline unsigned column_of(unsigned share, unsigned item) { return share * COLUMNS + min(item, ITEMS - 1) / ROWS; }

inline const uint4* weights_of(const Args& args, unsigned column) {
  return (const uint4*)args.pointer[WEIGHTS] + column * STEPS * STEP_WORDS;
}

// The filter that a lane's sum number `own` of each pixel belongs to.
inline int filter_of(unsigned column, int own) { return column * 16 * TN + own / V * 4 * V + threadIdx.x % 4 * V + own % V; }

inline void read_bias(const Args& args, unsigned column, Operands& operands) {
  UNROLL for (int own = 0; own < 4 * TN; own += STORED) {
    operands.bias[own / STORED] = Bias::load<1, STORED>(args, At{{0, min(filter_of(column, own), FILTERS - STORED)}});
  }
}

inline void prefetch_turn(const uint4* weights, bool wanted) {
  UNROLL for (int first = 0; first < TURN_WORDS; first += 32 * 8) {
    const unsigned word = first + threadIdx.x % 32 * 8;
    prefetch_if(weights + word, wanted && word < TURN_WORDS);
  }
}

// Asks the L2 cache for the first weights of each warp, while the block still works on an earlier layer.
inline void prefetch(const Args& args, unsigned share) {
  const unsigned item = threadIdx.x / 32;
  const uint4* weights = weights_of(args, column_of(share, item));
  UNROLL for (int turn = 0; turn < PREFETCHED_TURNS; turn++) prefetch_turn(weights + turn * TURN_WORDS, item < ITEMS && item % ROWS == 0);
}

// Reads the operands of each warp's first item. It comes before the barrier that completes the pixels.
inline void start(const Args& args, unsigned share, Operands& operands) {
  const unsigned column = column_of(share, threadIdx.x / 32);
  const uint4* weights = weights_of(args, column) + threadIdx.x % 32;
  UNROLL for (int i = 0; i < RING * TN; i++) operands.ring[i / TN][i % TN] = __ldg(weights + i * 32);
  read_bias(args, column, operands);
}

// Sums the bias and the products of one item, and leaves the operands of the warp's next one.
inline void multiply_item(const Args& args, const char* pixels, unsigned share, unsigned item, Operands& operands, Sums& sums) {
  const unsigned lane = threadIdx.x % 32;
  UNROLL for (int own = 0; own < 4 * TN; own++) {
    UNROLL for (int pixel = 0; pixel < 2 * TM; pixel++) sums[pixel / 2][own / 2][pixel % 2 * 2 + own % 2] = operands.bias[own / STORED].v[own % STORED];
  }
  const bool has_next = ITEMS > WARPS && item + WARPS < ITEMS;
  const uint4* weights = weights_of(args, column_of(share, item));
  const uint4* next_weights = weights_of(args, column_of(share, item + WARPS));
  const auto turn_at = [&](int turn) { return turn < TURNS ? weights + turn * TURN_WORDS : next_weights + (turn - TURNS) * TURN_WORDS; };

  int lines[TM];
  UNROLL for (int m = 0; m < TM; m++) {
    const int pixel = (item % ROWS * TM + m) * 16 + lane % 16;
    const bool may_overrun = ((ROWS - 1) * TM + m + 1) * 16 > PIXELS;
    lines[m] = (may_overrun ? min(pixel, PIXELS - 1) : pixel) * PITCH + lane / 16 * 16;
  }
  _Pragma("unroll 1") for (int turn = 0; turn < TURNS; turn++) {
    if (TURNS > 1) prefetch_turn(turn_at(turn + PREFETCHED_TURNS), item % ROWS == 0 && (has_next || turn + PREFETCHED_TURNS < TURNS));
    const uint4* ahead = turn_at(turn + 1) + lane;
    UNROLL for (int step = 0; step < RING; step++) {
      uint4 (&filters)[TN] = operands.ring[step];
      if (step < STEPS - (TURNS - 1) * RING || turn + 1 < TURNS) {
        UNROLL for (int m = 0; m < TM; m++) {
          unsigned fragment[4];
          load_matrices(fragment, pixels + lines[m] + (turn * RING + step) * 32);
          UNROLL for (int n = 0; n < TN; n++) {
            multiply_matrices(sums[m][2 * n], fragment, filters[n].x, filters[n].y);
            multiply_matrices(sums[m][2 * n + 1], fragment, filters[n].z, filters[n].w);
          }
        }
      }
      // The weights end with padding, so the last turn may read past its column.
      UNROLL for (int n = 0; n < (TURNS > 1 || ITEMS > WARPS ? TN : 0); n++) filters[n] = __ldg(ahead + step * STEP_WORDS + n * 32);
    }
  }
  if (ITEMS > WARPS) read_bias(args, column_of(share, item + WARPS), operands);
}

// Calls `store(pixel, place, values, sides)` for all of the block's results, STORED filters at a time.
// `place.exists` is false for a pixel past the block's last too.
template <typename Locate, typename Store>
inline void each_result(const Args& args, const char* pixels, unsigned share, Operands& operands, Locate locate, Store store) {
  _Pragma("unroll 1") for (unsigned item = threadIdx.x / 32; item < ITEMS; item += WARPS) {
    Sums sums;
    multiply_item(args, pixels, share, item, operands, sums);
    const int first_pixel = item % ROWS * TM * 16 + threadIdx.x % 32 / 4;
    UNROLL for (int own = 0; own < 4 * TN; own += STORED) {
      const int filter = filter_of(column_of(share, item), own);
      if (FILTERS < 16 * TN * COLUMNS * SHARES && filter >= FILTERS) break;
      UNROLL for (int first = 0; first < 2 * TM; first += AHEAD) {
        Place places[AHEAD];
        Sides<STORED> sides[AHEAD];
        UNROLL for (int i = 0; i < AHEAD; i++) {
          const int pixel = first_pixel + (first + i) * 8;
          const bool is_own = (ROWS - 1) * TM * 16 + (first + i + 1) * 8 <= PIXELS || pixel < PIXELS;
          places[i] = locate(pixel);
          places[i].at.i[1] = filter;
          places[i].exists = places[i].exists && is_own;
          sides[i] = fetch<1, STORED>(args, places[i].exists ? places[i].at : At{{0, filter}});
        }
        UNROLL for (int i = 0; i < AHEAD; i++) {
          Vec<STORED> values;
          UNROLL for (int l = 0; l < STORED; l++) values.v[l] = sums[(first + i) / 2][(own + l) / 2][(first + i) % 2 * 2 + (own + l) % 2];
          store(first_pixel + (first + i) * 8, places[i], values, sides[i]);
        }
      }
    }
  }
}

// Computes the block's share of the layer, and stores it in Out.
template <typename Locate> inline void convolve(const Args& args, const char* pixels, unsigned share, Operands& operands, Locate locate) {
  each_result(args, pixels, share, operands, locate, [&](int, const Place& place, const Vec<STORED>& values, const Sides<STORED>& sides) {
    finish<1, STORED>(args, place.at, values, sides, place.exists);
  });
}

// Computes all filters for the next layer, whose pixels are TO_PITCH bytes apart in shared memory.
template <int TO_PITCH, typename Locate> inline void convolve_into(const Args& args, const char* pixels, char* to, Operands& operands, Locate locate) {
  each_result(args, pixels, 0, operands, locate, [&](int pixel, const Place& place, const Vec<STORED>& values, const Sides<STORED>& sides) {
    const Pairs<STORED> results = apply_as_halves(values, sides);
    if (place.exists) store_shared(to + pixel * TO_PITCH + 2 * place.at.i[1], results);
  });
}

// A pixel of a block that has the pixels from `first` on, of TOTAL. `locate` counts through them all.
template <int TOTAL> inline Place in_run(int first, int pixel) {
  const bool exists = TOTAL % PIXELS == 0 || first + pixel < TOTAL;
  if (TOTAL == OW) return {At{{0, 0, 0, first + pixel}}, exists};
  return {locate(first + pixel), exists};
}

// A pixel of a block that has rows of WIDTH pixels from `corner` on, in a picture of OH by OW.
template <int WIDTH> inline Place in_rectangle(const At& corner, unsigned pixel) {
  const int y = corner.i[2] + pixel / WIDTH;
  const int x = corner.i[3] + pixel % WIDTH;
  return {At{{corner.i[0], 0, y, x}}, (OH % (PIXELS / WIDTH) == 0 || y < OH) && (OW % WIDTH == 0 || x < OW)};
}
