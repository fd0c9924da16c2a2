// What every kernel shares. Shapes and strides are compile-time constants, written in front of
// each kernel's own file; arithmetic is fp32 whatever the tensors hold.

#define UNROLL _Pragma("unroll")
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS) run(const Args args)

struct Args { char* pointer[16]; };

// A position in a tensor. Axes past its rank stay 0.
struct At { int i[8]; };

// V neighbouring elements along one axis.
template <int V> struct Vec { float v[V]; };

template <int V> inline Vec<V> splat(float value) {
  Vec<V> all;
  UNROLL for (int l = 0; l < V; l++) all.v[l] = value;
  return all;
}

// CUDA's own `min` cannot be used in a constant expression, nor declared again.
constexpr int constant_min(int a, int b) { return a < b ? a : b; }
#define min constant_min

constexpr int ceil_div(int total, int each) { return (total + each - 1) / each; }
inline bool within(int at, int length) { return (unsigned)at < (unsigned)length; }
inline float infinity() { return __int_as_float(0x7f800000); }
inline float not_a_number() { return __int_as_float(0x7fc00000); }

inline float exponential(float x) { return power_of_two(x * 1.44269504f); }

// GELU in a third of the instructions of `erff`. The polynomial errs by 3e-5, which is less than the tanh does.
inline float rough_gelu(float x) {
  const float square = fminf(x * x, 50.0f);
  const float half = 0.5f * x;
  return half + half * rough_tanh(x * (0.797507884f + square * (0.037005646f - 0.000351516789f * square)));
}

// The GELU that a model defines by tanh.
inline float rough_tanh_gelu(float x) {
  const float half = 0.5f * x;
  return half + half * rough_tanh(x * (0.797884561f + 0.0356774081f * x * x));
}

// Unlike fmaxf and fminf these pass NaN on, so that an fp16 overflow cannot vanish in a ReLU.
#if __CUDA_ARCH__ < 800
inline float larger(float a, float b) { return a > b || a != a ? a : b; }
inline float smaller(float a, float b) { return a < b || a != a ? a : b; }

inline unsigned each_of_pair(unsigned a, unsigned b, float (*function)(float, float)) {
  return narrow_pair(function(widen(a), widen(b)), function(widen(a >> 16), widen(b >> 16)));
}

inline unsigned larger_pair(unsigned a, unsigned b) { return each_of_pair(a, b, larger); }
inline unsigned smaller_pair(unsigned a, unsigned b) { return each_of_pair(a, b, smaller); }
#endif

// Whether comparing two fp16 numbers at once is the faster way. An Orin has instructions for it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool COMPARES_PAIRS = false;
#else
constexpr bool COMPARES_PAIRS = true;
#endif

// The widest type that moves BYTES at once.
template <int BYTES> struct Word;
template <> struct Word<1> { typedef unsigned char Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<4> { typedef unsigned Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };

template <int BYTES> union Bits {
  typename Word<BYTES>::Type word;
  signed char bytes[BYTES];
  unsigned short halves[ceil_div(BYTES, 2)];
  unsigned pairs[ceil_div(BYTES, 4)];
  float floats[ceil_div(BYTES, 4)];

  // The fp16 number at `index`. Going by `halves`, the compiler would part each pair and then pack it again.
  float half(int index) const { return BYTES < 4 ? widen(halves[0]) : widen_one_of(pairs[index / 2], index % 2); }
};

// V fp16 numbers, two to a register.
template <int V> struct Pairs {
  unsigned of[ceil_div(V, 2)];

  // All of them as one access moves them.
  typename Word<2 * V>::Type word() const {
    Bits<2 * V> bits;
    UNROLL for (int i = 0; i < ceil_div(V, 2); i++) bits.pairs[i] = of[i];
    return bits.word;
  }
};

template <int V> inline Pairs<V> narrow_all(const Vec<V>& values) {
  Pairs<V> pairs;
  UNROLL for (int l = 0; l < V; l += 2) pairs.of[l / 2] = V == 1 ? narrow(values.v[0]) : narrow_pair(values.v[l], values.v[(l + 1) % V]);
  return pairs;
}

// Clamps fp16 numbers between two others, which are given by their bits. An infinite bound costs nothing.
template <int V> inline Pairs<V> clamp_pairs(Pairs<V> pairs, unsigned lowest, unsigned highest) {
  UNROLL for (int i = 0; i < V / 2; i++) {
    if (lowest != 0xfc00) pairs.of[i] = larger_pair(pairs.of[i], lowest * 0x10001);
    if (highest != 0x7c00) pairs.of[i] = smaller_pair(pairs.of[i], highest * 0x10001);
  }
  return pairs;
}

// A strided tensor behind pointer SLOT, of INT8, fp16 or fp32 by the bytes of an element. Along its dense
// axis, ALIGN elements can move at once. What is stored as INT8 is rounded, and clipped to its range.
template <int SLOT, int BYTES, int ALIGN, int S0, int S1, int S2, int S3, int S4, int S5, int S6, int S7>
struct Tensor {
  static constexpr int SIZE = BYTES;

  static constexpr int stride(int axis) {
    return axis == 0 ? S0 : axis == 1 ? S1 : axis == 2 ? S2 : axis == 3 ? S3
         : axis == 4 ? S4 : axis == 5 ? S5 : axis == 6 ? S6 : S7;
  }

  static int offset(const At& at) {
    return at.i[0] * S0 + at.i[1] * S1 + at.i[2] * S2 + at.i[3] * S3
         + at.i[4] * S4 + at.i[5] * S5 + at.i[6] * S6 + at.i[7] * S7;
  }

  static char* address(const Args& args, int offset) { return args.pointer[SLOT] + (long long)offset * SIZE; }

  static constexpr int width(int axis, int count) { return stride(axis) == 1 ? min(min(count & -count, ALIGN), 16 / SIZE) : 1; }

  // The V elements along AXIS that start at the address `from`, or zeros unless `valid`.
  template <int AXIS, int V> static Vec<V> read(const char* from, bool valid) {
    constexpr int W = width(AXIS, V);
    Vec<V> result;
    UNROLL for (int first = 0; first < V; first += W) {
      Bits<W * SIZE> bits = {};
      if (valid) bits.word = __ldg((const typename Word<W * SIZE>::Type*)(from + (long long)first * stride(AXIS) * SIZE));
      UNROLL for (int l = 0; l < W; l++) {
        result.v[first + l] = SIZE == 1 ? bits.bytes[l] : SIZE == 2 ? bits.half(SIZE == 2 ? l : 0) : bits.floats[SIZE == 4 ? l : 0];
      }
    }
    return result;
  }

  // `at` must be a multiple of V along AXIS, here and in `store`.
  template <int AXIS, int V> static Vec<V> load(const Args& args, const At& at) { return read<AXIS, V>(address(args, offset(at)), true); }

  static float get(const Args& args, const At& at) { return load<0, 1>(args, at).v[0]; }

  // It stores nothing unless `valid`.
  template <int AXIS, int V> static void store(const Args& args, const At& at, const Vec<V>& values, bool valid = true) {
    constexpr int W = width(AXIS, V);
    UNROLL for (int first = 0; first < V; first += W) {
      Bits<W * SIZE> bits;
      UNROLL for (int l = 0; l < W; l++) {
        const float* value = values.v + first + l;
        if (SIZE == 1 && W < 4) bits.bytes[l] = narrow_four(*value, 0.0f, 0.0f, 0.0f);
        else if (SIZE == 1) bits.floats[l / 4] = l % 4 ? bits.floats[l / 4] : __uint_as_float(narrow_four(value[0], value[1], value[2], value[3]));
        else if (SIZE == 2) bits.halves[SIZE == 2 ? l : 0] = narrow(*value);
        else bits.floats[SIZE == 4 ? l : 0] = *value;
      }
      store_if(address(args, offset(at) + first * stride(AXIS)), valid, bits.word);
    }
  }
};

// Stands for a tensor that a kernel may lack.
struct Zeros {
  template <int AXIS, int V> static Vec<V> load(const Args&, const At&) { return splat<V>(0.0f); }
};

// Stores `values` times `factor` in T, which holds COUNT channels of the result from FIRST on.
template <typename T, int AXIS, int FIRST, int COUNT, int V> inline void store_copy(const Args& args, At at, Vec<V> values, float factor, bool valid) {
  UNROLL for (int l = 0; l < V; l++) values.v[l] *= factor;
  at.i[1] -= FIRST;
  T::template store<AXIS, V>(args, at, values, valid && within(at.i[1], COUNT));
}
