// One thread's tile of a depthwise convolution: ROWS by COLUMNS results of V channels, summed in fp32.
// It reads each pixel under the tile once, for all the taps that meet it. Weights are [tap][channel].
//
// A dilated window has a stride of 1, and its tile's results lie a dilation apart, so they share pixels too.

constexpr int PIXELS_DOWN = (ROWS - 1) * SH + KH, PIXELS_ACROSS = (COLUMNS - 1) * SW + KW;

// The first row, and the first column, of the results of the tile with that number.
inline int tile_top(unsigned tile) { return tile / DH * DH * ROWS + tile % DH; }
inline int tile_left(unsigned tile) { return tile / DW * DW * COLUMNS + tile % DW; }

// Computes and stores the tile that starts at `first`. `load(down, across, inside)` gives the pixel that
// lies so far from the corner of the first result's window, or zeros unless it is `inside` the input.
template <typename Load> inline void convolve_tile(const Args& args, const At& first, Load load) {
  const int top = first.i[2] * SH - TOP;
  const int left = first.i[3] * SW - LEFT;
  Vec<V> weights[KH][KW];
  const Vec<V> bias = Bias::load<1, V>(args, first);
  Vec<V> sums[ROWS][COLUMNS];
  UNROLL for (int i = 0; i < ROWS * COLUMNS; i++) sums[i / COLUMNS][i % COLUMNS] = bias;
  UNROLL for (int y = 0; y < PIXELS_DOWN; y++) {
    UNROLL for (int x = 0; x < KW; x++) {
      if (y < KH) weights[y][x] = Weights::load<1, V>(args, At{{y * KW + x, first.i[1]}});
    }
    Vec<V> line[PIXELS_ACROSS];
    UNROLL for (int x = 0; x < PIXELS_ACROSS; x++) {
      line[x] = load(y * DH, x * DW, within(top + y * DH, IH) && within(left + x * DW, IW));
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int tap_row = y - row * SH;
      if (tap_row < 0 || tap_row >= KH) continue;
      UNROLL for (int x = 0; x < KW; x++) {
        UNROLL for (int column = 0; column < COLUMNS; column++) {
          UNROLL for (int l = 0; l < V; l++) sums[row][column].v[l] += line[column * SW + x].v[l] * weights[tap_row][x].v[l];
        }
      }
    }
  }

  // Side tensors are read whether the result exists or not, so that their loads need not wait for one another.
  UNROLL for (int row = 0; row < ROWS; row++) {
    At at[COLUMNS];
    bool exists[COLUMNS];
    Sides<V> sides[COLUMNS];
    UNROLL for (int column = 0; column < COLUMNS; column++) {
      const int y = first.i[2] + row * DH;
      const int x = first.i[3] + column * DW;
      exists[column] = y < OH && x < OW;
      at[column] = At{{first.i[0], first.i[1], y, x}};
      sides[column] = fetch<1, V>(args, At{{first.i[0], first.i[1], min(y, OH - 1), min(x, OW - 1)}});
    }
    UNROLL for (int column = 0; column < COLUMNS; column++) finish<1, V>(args, at[column], sums[row][column], sides[column], exists[column]);
  }
}
