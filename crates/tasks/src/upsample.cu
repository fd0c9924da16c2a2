// Reads the network's first output at a pixel of the picture, enlarged bilinearly.
// A kernel's grid is fixed and strides over the picture, so one CUDA graph serves every size.

struct Between { int low, high; float fraction; };  // `low` is negative where a crop cut the pixel off

// The picture's size. A `Between` follows for each of its columns, then for each of its rows.
struct Table {
  int width, height;

  Between column(int x) const { return ((const Between*)(this + 1))[x]; }
  Between row(int y) const { return column(width + y); }
};

inline const Table& table_of(const Args& args) { return *(const Table*)args.pointer[0]; }

// One channel at the four positions around a pixel.
struct Corners {
  float above[2], below[2];

  float at(float down, float across) const {
    const float left = above[0] + (below[0] - above[0]) * down, right = above[1] + (below[1] - above[1]) * down;
    return left + (right - left) * across;
  }
};

struct Pixel {
  Between column, row;
  const float* output;

  bool seen() const { return column.low >= 0 && row.low >= 0; }

  Corners corners(int channel) const {
    const auto at = [&](int y, int x) { return __ldg(output + (y * WIDTH + x) * PIXEL_STEP + channel * CHANNEL_STEP); };
    return {{at(row.low, column.low), at(row.low, column.high)}, {at(row.high, column.low), at(row.high, column.high)}};
  }

  float value(int channel) const { return corners(channel).at(row.fraction, column.fraction); }
};

// The host then reads the output itself, to say what is wrong with it.
inline void report_fault(const Args& args) { *(int*)args.pointer[2] = 1; }
