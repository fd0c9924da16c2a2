// A convolution seen as a matrix product, for each group: a row for each output pixel, a column
// for each filter, and terms ordered by tap and then input channel. No such matrix is stored.

constexpr int ROWS = BATCH * OH * OW, TERMS = KH * KW * DEPTH;

inline At result_at(int row, int channel) { return At{{row / (OH * OW), channel, row / OW % OH, row % OW}}; }

// The top left corner of one row's window.
struct Corner {
  int y, x, offset;

  static Corner of(int row, int group) {
    const At at = result_at(row, 0);
    const int y = at.i[2] * SH - TOP, x = at.i[3] * SW - LEFT;
    // A row past the end gets a corner that no tap can bring inside.
    return Corner{row < ROWS ? y : IH, x, X::offset(At{{at.i[0], group * DEPTH, y, x}})};
  }
};

// The way from any corner to one term.
struct Term {
  int y, x, offset;

  static Term of(int term) {
    const int tap = KH * KW == 1 ? 0 : term / DEPTH, y = tap / KW * DH, x = tap % KW * DW;
    return Term{term < TERMS ? y : IH + TOP, x, X::offset(At{{0, term - tap * DEPTH, y, x}})};
  }

  bool reaches(const Corner& corner) const { return within(corner.y + y, IH) && within(corner.x + x, IW); }
};
