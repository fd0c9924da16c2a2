// One thread's tile of a depthwise convolution: ROWS by COLUMNS results of V channels.
// It reads each pixel under the tile once, for all the taps that meet it. Weights are [tap][channel].
//
// With PAIRS, two channels are multiplied and summed at once in fp16, and no pixel is converted. Else sums are fp32.
// A dilated window has a stride of 1, and its tile's results lie a dilation apart, so they share pixels too.

constexpr int PIXELS_DOWN = (ROWS - 1) * SH + KH, PIXELS_ACROSS = (COLUMNS - 1) * SW + KW;
constexpr int WORDS = PAIRS ? V / 2 : V;

// V channels. A word is one fp32 number, or with PAIRS two fp16 ones.
struct Channels { unsigned word[WORDS]; };

inline Channels from_floats(const Vec<V>& values) {
  Channels channels;
  UNROLL for (int i = 0; i < WORDS; i++) {
    channels.word[i] = PAIRS ? narrow_pair(values.v[2 * i % V], values.v[(2 * i + 1) % V]) : __float_as_uint(values.v[i]);
  }
  return channels;
}

inline Vec<V> to_floats(const Channels& channels) {
  Vec<V> values;
  UNROLL for (int l = 0; l < V; l++) values.v[l] = PAIRS ? widen_one_of(channels.word[l / 2], l % 2) : __uint_as_float(channels.word[l % WORDS]);
  return values;
}

inline Channels from_halves(const Bits<2 * V>& bits) {
  Channels channels;
  UNROLL for (int i = 0; i < WORDS; i++) channels.word[i] = PAIRS ? bits.pairs[i] : __float_as_uint(bits.half(i));
  return channels;
}

// The channels of the tensor T at the address `from`, or zeros unless `valid`.
template <typename T> inline Channels read_channels(const char* from, bool valid) {
  if (!PAIRS) return from_floats(T::template read<1, V>(from, valid));
  Bits<2 * V> bits = {};
  if (valid) bits.word = __ldg((const Word<2 * V>::Type*)from);
  return from_halves(bits);
}

inline Channels read_shared(const char* from, bool valid) {
  Bits<2 * V> bits = {};
  if (valid) bits.word = *(const Word<2 * V>::Type*)from;
  return from_halves(bits);
}

// The address in X of the corner of the window of the result at `first`.
inline const char* corner_of(const Args& args, const At& first) {
  return opaque(X::address(args, X::offset(At{{first.i[0], first.i[1], first.i[2] * SH - TOP, first.i[3] * SW - LEFT}})));
}

inline Channels read_input(const char* corner, int down, int across, bool inside) {
  return read_channels<X>(corner + (long long)X::SIZE * X::offset(At{{0, 0, down, across}}), inside);
}

inline void multiply_add(Channels& sums, const Channels& pixel, const Channels& weights) {
  UNROLL for (int i = 0; i < WORDS; i++) {
    if (PAIRS) sums.word[i] = fma_pair(pixel.word[i], weights.word[i], sums.word[i]);
    else sums.word[i] = __float_as_uint(__uint_as_float(pixel.word[i]) * __uint_as_float(weights.word[i]) + __uint_as_float(sums.word[i]));
  }
}

// The epilogue's results. Sums in pairs that are only clamped never leave fp16.
inline Pairs<V> results_as_halves(const Channels& sums, const Sides<V>& sides) {
  if (!(PAIRS && ONLY_CLAMPS && COMPARES_PAIRS)) return apply_as_halves(to_floats(sums), sides);
  Pairs<V> halves;
  UNROLL for (int i = 0; i < V / 2; i++) halves.of[i] = sums.word[i];
  return clamp_pairs(halves, LOWEST, HIGHEST);
}

// The first row, and the first column, of the results of the tile with that number.
inline int tile_top(unsigned tile) { return tile / DH * DH * ROWS + tile % DH; }
inline int tile_left(unsigned tile) { return tile / DW * DW * COLUMNS + tile % DW; }

// Computes the tile that starts at `first`. `load(down, across, inside)` gives the pixel that lies so far
// from the corner of the first result's window, or zeros unless it is `inside` the input.
// `store(down, across, sums, sides)` takes the result that lies so far from the first, and may not exist.
template <typename Load, typename Store> inline void convolve_tile(const Args& args, const At& first, Load load, Store store) {
  const int top = first.i[2] * SH - TOP;
  const int left = first.i[3] * SW - LEFT;
  Channels weights[KH][KW];
  const Channels bias = from_floats(Bias::load<1, V>(args, first));
  Channels sums[ROWS][COLUMNS];
  UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) sums[i / COLUMNS][i % COLUMNS] = bias;
  UNROLL for (int y = 0; y < PIXELS_DOWN; y++) {
    UNROLL for (int x = 0; x < KW; x++) {
      if (y < KH) weights[y][x] = read_channels<Weights>(Weights::address(args, first.i[1]) + Weights::SIZE * Weights::offset(At{{y * KW + x}}), true);
    }
    Channels line[PIXELS_ACROSS];
    UNROLL for (int x = 0; x < PIXELS_ACROSS; x++) {
      line[x] = load(y * DH, x * DW, within(top + y * DH, IH) && within(left + x * DW, IW));
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int tap_row = y - row * SH;
      if (tap_row < 0 || tap_row >= KH) continue;
      UNROLL for (int x = 0; x < KW; x++) {
        UNROLL for (int column = 0; column < COLUMNS; column++) multiply_add(sums[row][column], line[column * SW + x], weights[tap_row][x]);
      }
    }
  }

  // Side tensors are read whether the result exists or not, so that their loads need not wait for one another.
  UNROLL for (int row = 0; row < ROWS; row++) {
    Sides<V> sides[COLUMNS];
    UNROLL for (int column = 0; column < COLUMNS; column++) {
      sides[column] = fetch<1, V>(args, At{{first.i[0], first.i[1], min(first.i[2] + row * DH, OH - 1), min(first.i[3] + column * DW, OW - 1)}});
    }
    UNROLL for (int column = 0; column < COLUMNS; column++) store(row * DH, column * DW, sums[row][column], sides[column]);
  }
}

// Computes the tile that starts at `first`, and stores it in Out.
template <typename Load> inline void store_tile(const Args& args, const At& first, Load load) {
  convolve_tile(args, first, load, [&](int down, int across, const Channels& sums, const Sides<V>& sides) {
    const At at = {{first.i[0], first.i[1], first.i[2] + down, first.i[3] + across}};
    const bool exists = at.i[2] < OH && at.i[3] < OW;
    if (PAIRS && Out::width(1, V) == V) store_if(Out::address(args, Out::offset(at)), exists, results_as_halves(sums, sides).word());
    else finish<1, V>(args, at, to_floats(sums), sides, exists);
  });
}
