// The types and helpers that every kernel has. Arithmetic is fp32, whatever the tensors hold.
//
// A kernel's source is machine.cu, this file, generated declarations, and then the kernel's own `.cu` files.
// Where a file's header says that it "follows" another file, that file comes earlier in the source.
// Shapes and strides are compile-time constants. The header of each file lists those that are generated for it,
// except for these common ones:
//
//   THREADS           the threads of a block
//   X, Y, Out         the `Tensor` types of a step's first input, second input and output
//   locate(index)     the coordinates of the work item with that linear index
//
// A kernel with a sliding window also has these. Its tensors' axes are image, channel, row and column.
//
//   BATCH             the number of images
//   IH, IW, OH, OW    the height and width of the input, and of the output
//   KH, KW            the window's height and width. One position in the window is a tap
//   SH, SW, DH, DW    the window's strides and dilations
//   TOP, LEFT         the padding before the first row, and before the first column
//   UNROLLED_TAPS     the unroll factor for a loop over all taps

#define PRAGMA(text) _Pragma(#text)
#define UNROLL _Pragma("unroll")
#define UNROLL_BY(factor) PRAGMA(unroll factor)
#define NO_UNROLL _Pragma("unroll 1")

// The signature of a kernel's entry point.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS) run(const Args args)
// The signature of an entry point whose registers are limited so that `blocks` blocks fit on a multiprocessor.
#define KERNEL_WITH_OCCUPANCY(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks) run(const Args args)

// The mask of a shuffle or a vote in which the whole warp takes part.
constexpr unsigned ALL_LANES = 0xffffffff;

// A kernel's only parameter: the addresses of its tensors and buffers. An index into `pointer` is a slot.
struct Args { char* pointer[16]; };

// The coordinates of an element of a tensor: an index for each axis. Those past the tensor's rank stay 0.
struct Coord { int i[8]; };

// V adjacent elements along one axis of a tensor.
template <int V> struct Vec { float v[V]; };

// A vector whose elements all equal `value`.
template <int V> inline Vec<V> splat(float value) {
  Vec<V> all;
  UNROLL for (int l = 0; l < V; l++) all.v[l] = value;
  return all;
}

// CUDA's own `min` cannot be used in a constant expression, nor declared again.
constexpr int constant_min(int a, int b) { return a < b ? a : b; }
#define min constant_min

constexpr int ceil_div(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// Tests 0 <= index < length with one comparison.
inline bool within(int index, int length) { return (unsigned)index < (unsigned)length; }

inline float infinity() { return __int_as_float(0x7f800000); }
inline float not_a_number() { return __int_as_float(0x7fc00000); }

// Whether `x` is infinite or NaN.
inline bool is_not_finite(float x) { return x * 0.0f != 0.0f; }

// The bits of +infinity and -infinity in fp16.
constexpr unsigned HALF_INFINITY = 0x7c00;
constexpr unsigned HALF_MINUS_INFINITY = 0xfc00;

constexpr float LOG2_E = 1.44269504f;

// e^x in two instructions.
inline float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

// The GELU that is defined by erf, in a third of the instructions of `erff`.
// The polynomial's error is 3e-5, which is less than that of `fast_tanh`.
inline float fast_gelu(float x) {
  const float square = fminf(x * x, 50.0f);
  const float half = 0.5f * x;
  return half + half * fast_tanh(x * (0.797507884f + square * (0.037005646f - 0.000351516789f * square)));
}

// The GELU that is defined by tanh.
inline float fast_tanh_gelu(float x) {
  const float half = 0.5f * x;
  return half + half * fast_tanh(x * (0.797884561f + 0.0356774081f * x * x));
}

#if __CUDA_ARCH__ < 800
// Unlike `fmaxf` and `fminf`, these propagate NaN, so that an fp16 overflow cannot vanish in a ReLU.
// From sm_80 on, machine.cu defines them.
inline float max_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_nan(float a, float b) { return a < b || a != a ? a : b; }

// Applies `function` to the low numbers and to the high numbers of two half2 operands.
inline unsigned map_half2(unsigned a, unsigned b, float (*function)(float, float)) {
  return floats_to_half2(function(half_to_float(a), half_to_float(b)),
                         function(half_to_float(a >> 16), half_to_float(b >> 16)));
}

inline unsigned max_nan_half2(unsigned a, unsigned b) { return map_half2(a, b, max_nan); }
inline unsigned min_nan_half2(unsigned a, unsigned b) { return map_half2(a, b, min_nan); }
#endif

// Whether the GPU has instructions for the maximum and minimum of half2 operands.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool HAS_HALF2_MAX = false;
#else
constexpr bool HAS_HALF2_MAX = true;
#endif

// `Word<BYTES>::Type` is the type that loads or stores BYTES bytes in one instruction.
template <int BYTES> struct Word;
template <> struct Word<1> { typedef unsigned char Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<4> { typedef unsigned Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };

// The bytes of one load or store, seen as a whole or as elements of each type.
template <int BYTES> union Bits {
  typename Word<BYTES>::Type word;
  signed char bytes[BYTES];
  unsigned short halves[ceil_div(BYTES, 2)];
  unsigned half2s[ceil_div(BYTES, 4)];
  float floats[ceil_div(BYTES, 4)];

  // The fp16 element at `index`, as fp32.
  // It reads `half2s`, because with `halves` the compiler would unpack each half2 and then pack it again.
  float half(int index) const {
    return BYTES < 4 ? half_to_float(halves[0]) : half2_element(half2s[index / 2], index % 2);
  }
};

// V fp16 numbers, two in each register.
template <int V> struct HalfVec {
  unsigned half2s[ceil_div(V, 2)];

  // All V numbers as the operand of one store.
  typename Word<2 * V>::Type word() const {
    Bits<2 * V> bits;
    UNROLL for (int i = 0; i < ceil_div(V, 2); i++) bits.half2s[i] = half2s[i];
    return bits.word;
  }
};

// Rounds a vector to fp16.
template <int V> inline HalfVec<V> to_halves(const Vec<V>& values) {
  HalfVec<V> halves;
  UNROLL for (int l = 0; l < V; l += 2) {
    halves.half2s[l / 2] = V == 1 ? float_to_half(values.v[0]) : floats_to_half2(values.v[l], values.v[(l + 1) % V]);
  }
  return halves;
}

// Clamps an fp16 vector. The bounds are the bits of fp16 numbers, and an infinite bound costs no instruction.
template <int V> inline HalfVec<V> clamp_halves(HalfVec<V> halves, unsigned lowest, unsigned highest) {
  UNROLL for (int i = 0; i < V / 2; i++) {
    if (lowest != HALF_MINUS_INFINITY) halves.half2s[i] = max_nan_half2(halves.half2s[i], lowest * 0x10001);
    if (highest != HALF_INFINITY) halves.half2s[i] = min_nan_half2(halves.half2s[i], highest * 0x10001);
  }
  return halves;
}

// A strided tensor in global memory, whose address is `args.pointer[SLOT]`.
//
//   BYTES      the size of an element: 1 for INT8, 2 for fp16 and 4 for fp32
//   ALIGN      the most elements that one aligned access can move along the axis whose stride is 1
//   S0 .. S7   the stride of each axis, in elements
template <int SLOT, int BYTES, int ALIGN, int S0, int S1, int S2, int S3, int S4, int S5, int S6, int S7>
struct Tensor {
  static constexpr int SIZE = BYTES;

  static constexpr int stride(int axis) {
    return axis == 0 ? S0 : axis == 1 ? S1 : axis == 2 ? S2 : axis == 3 ? S3
         : axis == 4 ? S4 : axis == 5 ? S5 : axis == 6 ? S6 : S7;
  }

  // The offset of the element at `at`, in elements.
  static int offset(const Coord& at) {
    return at.i[0] * S0 + at.i[1] * S1 + at.i[2] * S2 + at.i[3] * S3
         + at.i[4] * S4 + at.i[5] * S5 + at.i[6] * S6 + at.i[7] * S7;
  }

  // The address of the element at `offset`.
  static char* address(const Args& args, int offset) { return args.pointer[SLOT] + (long long)offset * SIZE; }

  // The elements that each access moves, when `count` adjacent elements along `axis` are loaded or stored.
  static constexpr int access_width(int axis, int count) {
    return stride(axis) == 1 ? min(min(count & -count, ALIGN), 16 / SIZE) : 1;
  }

  // Loads the V elements along AXIS that start at the address `from`. Unless `valid`, it returns zeros.
  template <int AXIS, int V> static Vec<V> read(const char* from, bool valid) {
    constexpr int W = access_width(AXIS, V);
    typedef typename Word<W * SIZE>::Type Access;
    Vec<V> result;
    UNROLL for (int first = 0; first < V; first += W) {
      Bits<W * SIZE> bits = {};
      if (valid) bits.word = __ldg((const Access*)(from + (long long)first * stride(AXIS) * SIZE));
      UNROLL for (int l = 0; l < W; l++) {
        result.v[first + l] = SIZE == 1 ? bits.bytes[l]
                            : SIZE == 2 ? bits.half(SIZE == 2 ? l : 0)
                                        : bits.floats[SIZE == 4 ? l : 0];
      }
    }
    return result;
  }

  // Loads the V elements along AXIS that start at `at`, whose index along AXIS must be a multiple of V.
  template <int AXIS, int V> static Vec<V> load(const Args& args, const Coord& at) {
    return read<AXIS, V>(address(args, offset(at)), true);
  }

  // Loads the one element at `at`.
  static float get(const Args& args, const Coord& at) { return load<0, 1>(args, at).v[0]; }

  // If `valid`, stores V elements along AXIS from `at` on, whose index along AXIS must be a multiple of V.
  // A store as INT8 rounds and saturates.
  template <int AXIS, int V>
  static void store(const Args& args, const Coord& at, const Vec<V>& values, bool valid = true) {
    constexpr int W = access_width(AXIS, V);
    UNROLL for (int first = 0; first < V; first += W) {
      Bits<W * SIZE> bits;
      UNROLL for (int l = 0; l < W; l++) {
        const float* value = values.v + first + l;
        if (SIZE == 1 && W < 4) {
          bits.bytes[l] = floats_to_int8x4(*value, 0.0f, 0.0f, 0.0f);
        } else if (SIZE == 1) {
          // Every fourth element packs itself and the next three.
          bits.floats[l / 4] =
              l % 4 ? bits.floats[l / 4] : __uint_as_float(floats_to_int8x4(value[0], value[1], value[2], value[3]));
        } else if (SIZE == 2) {
          bits.halves[SIZE == 2 ? l : 0] = float_to_half(*value);
        } else {
          bits.floats[SIZE == 4 ? l : 0] = *value;
        }
      }
      store_if(address(args, offset(at) + first * stride(AXIS)), valid, bits.word);
    }
  }
};

// Takes the place of an optional `Tensor` that a kernel lacks, such as a bias. Every load gives zeros.
struct Zeros {
  template <int AXIS, int V> static Vec<V> load(const Args&, const Coord&) { return splat<V>(0.0f); }
};

// Stores `values * factor` in the tensor T, which is an INT8 copy of the output's COUNT channels from FIRST on.
// `at` is in the output's coordinates. Channels outside that range are not stored.
template <typename T, int AXIS, int FIRST, int COUNT, int V>
inline void store_copy(const Args& args, Coord at, Vec<V> values, float factor, bool valid) {
  UNROLL for (int l = 0; l < V; l++) values.v[l] *= factor;
  at.i[1] -= FIRST;
  T::template store<AXIS, V>(args, at, values, valid && within(at.i[1], COUNT));
}
