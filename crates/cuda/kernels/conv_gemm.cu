// The addressing of an implicit GEMM: a convolution seen as one matrix product for each group.
//
// The product has a row for each output pixel, and a column for each filter. K counts through the taps, and
// within each tap through the input channels. The input is never stored as such a matrix: the address of an element
// is its row's `WindowOrigin` plus its k's `KOffset`.
//
// Generated declarations, beside the window's:
//   CHANNELS, FILTERS   the input channels and the filters of one group
//   Weights             a tensor of [filter][WEIGHT_PITCH]
//   WEIGHT_PITCH        K, padded with zeros to a multiple of 8
//   LINEAR_PIXELS       whether the output and the epilogue's tensors have a constant stride from pixel to pixel

constexpr int GEMM_M = BATCH * OH * OW;
constexpr int GEMM_K = KH * KW * CHANNELS;

// Whether some window reaches past the bottom of the input, past its right edge, or past any edge.
constexpr bool PADDED_BELOW = (OH - 1) * SH + (KH - 1) * DH >= IH;
constexpr bool PADDED_RIGHT = (OW - 1) * SW + (KW - 1) * DW >= IW;
constexpr bool PADDED = TOP || LEFT || PADDED_BELOW || PADDED_RIGHT;

// The image, `channel`, y and x of the output pixel that a GEMM row stands for.
inline Coord pixel_coord(unsigned row, int channel) {
  return Coord{{BATCH > 1 ? int(row / (OH * OW)) : 0, channel, int(row / OW % OH), int(row % OW)}};
}

// Coordinates that address a GEMM row's result in the output and in the epilogue's tensors.
// With LINEAR_PIXELS the row itself can serve as x, which saves the divisions.
inline Coord output_coord(int row, int channel) {
  return LINEAR_PIXELS ? Coord{{0, channel, 0, row}} : pixel_coord(row, channel);
}

// The input pixel at the top left of one GEMM row's window. It may lie in the padding.
struct WindowOrigin {
  int y;
  int x;
  int offset;  // in X, of the group's first channel

  static WindowOrigin of(int row, int group) {
    const Coord at = pixel_coord(row, 0);
    const int y = at.i[2] * SH - TOP;
    const int x = at.i[3] * SW - LEFT;
    // A row past the last one gets a y below the input, so that all its elements read as padding.
    return WindowOrigin{row < GEMM_M ? y : IH, x, X::offset(Coord{{at.i[0], group * CHANNELS, y, x}})};
  }
};

// The distance from any `WindowOrigin` to the input element for one index along K.
struct KOffset {
  int y;
  int x;
  int offset;  // in elements of X

  static KOffset of(unsigned k) {
    const unsigned tap = KH * KW == 1 ? 0 : k / CHANNELS;
    const int y = tap / KW * DH;
    const int x = tap % KW * DW;
    // A k past the last one gets a y below the input, so that it reads as padding in every row.
    return KOffset{k < GEMM_K ? y : IH + TOP, x, X::offset(Coord{{0, int(k - tap * CHANNELS), y, x}})};
  }

  // Whether the element at this distance from `origin` lies inside the input, and not in the padding.
  bool is_inside(const WindowOrigin& origin) const {
    return within(origin.y + y, IH) && (!PADDED || within(origin.x + x, IW));
  }
};
