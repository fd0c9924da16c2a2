// A step's element-wise operators. In front of it stand its tensors, and what epilogue.rs writes:
//
//   Sides, fetch      the side tensors' values, and the function that reads them
//   operate           the operators. Unless CLAMPED, it leaves out a last one that clamps
//   LOWEST, HIGHEST   that clamp's bounds, as the bits of fp16 numbers
//   store_copies      stores the INT8 copies of the result, of which there are COPIES

template <int N> inline Vec<N> apply(const Vec<N>& values, const Sides<N>& sides) { return operate<true>(values, sides); }

// Rounding keeps the order of numbers, so a clamp can follow it and take two at once.
template <int N> inline Pairs<N> apply_as_halves(const Vec<N>& values, const Sides<N>& sides) {
  if (!COMPARES_PAIRS || N % 2 != 0) return narrow_all(apply(values, sides));
  return clamp_pairs(narrow_all(operate<false>(values, sides)), LOWEST, HIGHEST);
}

// Whether N results along an axis are stored as one word of fp16 numbers.
template <bool AS_ONE_WORD> struct Storing {
  template <int AXIS, int N> static void store(const Args& args, const At& at, Vec<N> values, const Sides<N>& sides, bool exists) {
    values = apply(values, sides);
    Out::store<AXIS, N>(args, at, values, exists);
    store_copies<AXIS>(args, at, values, exists);
  }
};

template <> struct Storing<true> {
  template <int AXIS, int N> static void store(const Args& args, const At& at, const Vec<N>& values, const Sides<N>& sides, bool exists) {
    store_if(Out::address(args, Out::offset(at)), exists, apply_as_halves(values, sides).word());
  }
};

// Applies the operators, and stores the results if they exist.
template <int AXIS, int N> inline void finish(const Args& args, const At& at, const Vec<N>& values, const Sides<N>& sides, bool exists = true) {
  Storing<Out::SIZE == 2 && Out::width(AXIS, N) == N && COPIES == 0>::template store<AXIS>(args, at, values, sides, exists);
}
