// One thread's tile of a depthwise convolution. The thread loads each input pixel once, for all taps that use it.
//
// A dilated window has a stride of 1. The results of its tile lie one dilation apart, so they share pixels too.
//
// Generated declarations, beside the window's:
//   ROWS, COLUMNS, V   the rows, columns and channels of a tile
//   HALF2              whether to multiply and accumulate in half2, which needs no conversions, and not in fp32
//   Weights, Bias      tensors of [tap][channel], and of a number for each channel

// The rows and columns of the input that a tile reads.
constexpr int INPUT_ROWS = (ROWS - 1) * SH + KH;
constexpr int INPUT_COLUMNS = (COLUMNS - 1) * SW + KW;
// The registers that hold V channels.
constexpr int WORDS = HALF2 ? V / 2 : V;

// V channels of a pixel, of a tap's weights or of an accumulator. Each word is a half2 with HALF2, and else a float.
struct Channels { unsigned word[WORDS]; };

typedef ExtraInputs<V> Extras;

// Converts an fp32 vector to `Channels`.
inline Channels from_floats(const Vec<V>& values) {
  Channels channels;
  UNROLL for (int i = 0; i < WORDS; i++) {
    channels.word[i] = HALF2 ? floats_to_half2(values.v[2 * i % V], values.v[(2 * i + 1) % V])
                             : __float_as_uint(values.v[i]);
  }
  return channels;
}

// Converts `Channels` to an fp32 vector.
inline Vec<V> to_floats(const Channels& channels) {
  Vec<V> values;
  UNROLL for (int l = 0; l < V; l++) {
    values.v[l] = HALF2 ? half2_element(channels.word[l / 2], l % 2) : __uint_as_float(channels.word[l % WORDS]);
  }
  return values;
}

// Converts V fp16 numbers to `Channels`.
inline Channels from_halves(const Bits<2 * V>& bits) {
  Channels channels;
  UNROLL for (int i = 0; i < WORDS; i++) channels.word[i] = HALF2 ? bits.half2s[i] : __float_as_uint(bits.half(i));
  return channels;
}

// Loads V channels of the tensor T from the address `from`. Unless `valid`, it returns zeros.
template <typename T> inline Channels read_channels(const char* from, bool valid) {
  if (!HALF2) return from_floats(T::template read<1, V>(from, valid));
  Bits<2 * V> bits = {};
  if (valid) bits.word = __ldg((const Word<2 * V>::Type*)from);
  return from_halves(bits);
}

// Loads V fp16 channels from shared memory. Unless `valid`, it returns zeros.
inline Channels read_shared(const char* from, bool valid) {
  Bits<2 * V> bits = {};
  if (valid) bits.word = *(const Word<2 * V>::Type*)from;
  return from_halves(bits);
}

// The address in X of the top left pixel of the window for the result at `at`. It may lie in the padding.
inline const char* window_origin(const Args& args, const Coord& at) {
  return opaque(X::address(args, X::offset(Coord{{at.i[0], at.i[1], at.i[2] * SH - TOP, at.i[3] * SW - LEFT}})));
}

// Loads the pixel of X that lies `dy` rows and `dx` columns from `origin`. Unless `inside`, it returns zeros.
inline Channels read_input(const char* origin, int dy, int dx, bool inside) {
  return read_channels<X>(origin + (long long)X::SIZE * X::offset(Coord{{0, 0, dy, dx}}), inside);
}

// Adds `pixel * weights` to `acc`, channel by channel.
inline void multiply_add(Channels& acc, const Channels& pixel, const Channels& weights) {
  UNROLL for (int i = 0; i < WORDS; i++) {
    if (HALF2) {
      acc.word[i] = fma_half2(pixel.word[i], weights.word[i], acc.word[i]);
    } else {
      const float product = __uint_as_float(pixel.word[i]) * __uint_as_float(weights.word[i]);
      acc.word[i] = __float_as_uint(product + __uint_as_float(acc.word[i]));
    }
  }
}

// Applies the epilogue to an accumulator, and returns the results as fp16.
inline HalfVec<V> results_as_fp16(const Channels& acc, const Extras& extras) {
  // A half2 accumulator that is only clamped needs no conversion to fp32.
  constexpr bool STAYS_IN_FP16 = HALF2 && ONLY_CLAMPS && HAS_HALF2_MAX;
  if (!STAYS_IN_FP16) return apply_epilogue_fp16(to_floats(acc), extras);
  HalfVec<V> halves;
  UNROLL for (int i = 0; i < V / 2; i++) halves.half2s[i] = acc.word[i];
  return clamp_halves(halves, LOWEST, HIGHEST);
}

// The first output row of the tiles in the row of tiles `tile`. With dilation, DH rows of tiles interleave.
inline int tile_top(unsigned tile) { return tile / DH * DH * ROWS + tile % DH; }

// The first output column of the tiles in the column of tiles `tile`. With dilation, DW columns of tiles interleave.
inline int tile_left(unsigned tile) { return tile / DW * DW * COLUMNS + tile % DW; }

// Computes the tile whose first result is at `first`.
//
// `load(dy, dx, inside)` returns the input pixel at that distance from the first result's window origin,
// or zeros unless it is `inside` the input.
// `store(dy, dx, acc, extras)` takes the result at that distance from the first, which may lie outside the output.
template <typename Load, typename Store>
inline void convolve_tile(const Args& args, const Coord& first, Load load, Store store) {
  const int top = first.i[2] * SH - TOP;
  const int left = first.i[3] * SW - LEFT;
  Channels weights[KH][KW];
  const Channels bias = from_floats(Bias::load<1, V>(args, first));
  Channels acc[ROWS][COLUMNS];
  UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) acc[i / COLUMNS][i % COLUMNS] = bias;
  UNROLL for (int y = 0; y < INPUT_ROWS; y++) {
    // Each row of the weights is loaded just before its first use.
    UNROLL for (int x = 0; x < KW; x++) {
      if (y < KH) {
        const char* from = Weights::address(args, first.i[1]) + Weights::SIZE * Weights::offset(Coord{{y * KW + x}});
        weights[y][x] = read_channels<Weights>(from, true);
      }
    }
    Channels input_row[INPUT_COLUMNS];
    UNROLL for (int x = 0; x < INPUT_COLUMNS; x++) {
      input_row[x] = load(y * DH, x * DW, within(top + y * DH, IH) && within(left + x * DW, IW));
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int tap_row = y - row * SH;
      if (tap_row < 0 || tap_row >= KH) continue;
      UNROLL for (int x = 0; x < KW; x++) {
        UNROLL for (int column = 0; column < COLUMNS; column++) {
          multiply_add(acc[row][column], input_row[column * SW + x], weights[tap_row][x]);
        }
      }
    }
  }

  // The extra inputs are loaded at clamped coordinates. With no branch around them, the loads overlap.
  UNROLL for (int row = 0; row < ROWS; row++) {
    Extras extras[COLUMNS];
    UNROLL for (int column = 0; column < COLUMNS; column++) {
      const int y = min(first.i[2] + row * DH, OH - 1);
      const int x = min(first.i[3] + column * DW, OW - 1);
      extras[column] = load_extras<1, V>(args, Coord{{first.i[0], first.i[1], y, x}});
    }
    UNROLL for (int column = 0; column < COLUMNS; column++) {
      store(row * DH, column * DW, acc[row][column], extras[column]);
    }
  }
}

// Computes the tile whose first result is at `first`, and stores it in Out. For `load`, see `convolve_tile`.
template <typename Load> inline void convolve_and_store_tile(const Args& args, const Coord& first, Load load) {
  convolve_tile(args, first, load, [&](int dy, int dx, const Channels& acc, const Extras& extras) {
    const Coord at = {{first.i[0], first.i[1], first.i[2] + dy, first.i[3] + dx}};
    const bool exists = at.i[2] < OH && at.i[3] < OW;
    if (HALF2 && Out::access_width(1, V) == V) {
      store_if(Out::address(args, Out::offset(at)), exists, results_as_fp16(acc, extras).word());
    } else {
      store_result<1, V>(args, at, to_floats(acc), extras, exists);
    }
  });
}
