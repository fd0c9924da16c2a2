// What the depth and segmentation kernels share: bilinear sampling of the network's first output at a picture's pixel.
// The picture's size is in a table, and not a constant, so one compiled kernel serves every size.
//
// Generated constants:
//   WIDTH, CHANNELS                the width and the channels of the network's output
//   CHANNEL_STRIDE, PIXEL_STRIDE   its strides, in floats

// The slots of the kernels' pointers, as `GpuDecoder::kernels` orders them.
constexpr int TABLE_SLOT = 0;
constexpr int RESULT_SLOT = 1;
constexpr int FALLBACK_SLOT = 2;
constexpr int SCRATCH_SLOT = 3;
constexpr int OUTPUT_SLOT = 4;

// The two rows, or the two columns, of the output that a pixel of the picture lies between.
struct Between {
  int low;  // negative if a crop cut the pixel off
  int high;
  float fraction;  // the interpolation weight of `high`
};

// The picture's size. A `Between` follows for each of its columns, and then for each of its rows.
struct Table {
  int width;
  int height;

  Between column(int x) const { return ((const Between*)(this + 1))[x]; }
  Between row(int y) const { return column(width + y); }
};

inline const Table& table_of(const Args& args) { return *(const Table*)args.pointer[TABLE_SLOT]; }
inline const float* output_of(const Args& args) { return (const float*)args.pointer[OUTPUT_SLOT]; }

// Linear interpolation: `from` if `fraction` is 0, and `to` if it is 1.
inline float mix(float from, float to, float fraction) { return from + (to - from) * fraction; }

// A pixel of the picture, as a position in the network's output.
struct Pixel {
  Between column;
  Between row;
  const float* output;

  // Whether the network saw this pixel, which it did unless a crop cut the pixel off.
  bool is_visible() const { return column.low >= 0 && row.low >= 0; }

  // One channel of the output, interpolated bilinearly at this pixel.
  float value(int channel) const {
    const auto load = [&](int y, int x) {
      return __ldg(output + ((y * WIDTH + x) * PIXEL_STRIDE + channel * CHANNEL_STRIDE));
    };
    const auto row_value = [&](int y) { return mix(load(y, column.low), load(y, column.high), column.fraction); };
    return mix(row_value(row.low), row_value(row.high), row.fraction);
  }
};

// Sets the flag that makes the host ignore the result. It then reads the output itself, and says what is wrong with it.
inline void leave_to_host(const Args& args) { *(int*)args.pointer[FALLBACK_SLOT] = 1; }
