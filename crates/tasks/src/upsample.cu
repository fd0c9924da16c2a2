// Reads the network's first output at a pixel of the picture, enlarged bilinearly.
// A kernel's grid is fixed and strides over the picture, so one kernel serves every size.

struct Between { int low, high; float fraction; };  // `low` is negative where a crop cut the pixel off

// The picture's size. A `Between` follows for each of its columns, then for each of its rows.
struct Table {
  int width, height;

  Between column(int x) const { return ((const Between*)(this + 1))[x]; }
  Between row(int y) const { return column(width + y); }
};

inline const Table& table_of(const Args& args) { return *(const Table*)args.pointer[0]; }

inline float mix(float from, float to, float fraction) { return from + (to - from) * fraction; }

struct Pixel {
  Between column, row;
  const float* output;

  bool seen() const { return column.low >= 0 && row.low >= 0; }

  float value(int channel) const {
    const auto at = [&](int y, int x) { return __ldg(output + ((y * WIDTH + x) * PIXEL_STEP + channel * CHANNEL_STEP)); };
    const auto across = [&](int y) { return mix(at(y, column.low), at(y, column.high), column.fraction); };
    return mix(across(row.low), across(row.high), row.fraction);
  }
};

// The host then reads the output itself, to say what is wrong with it.
inline void report_fault(const Args& args) { *(int*)args.pointer[2] = 1; }
