// A step's epilogue: the element-wise operators that are applied to each result before it is stored in Out.
//
// epilogue.rs generates:
//   ExtraInputs<N>            N values of each extra tensor that the operators read, such as a bias or a residual
//   load_extras(args, at)     loads the `ExtraInputs` for the results at `at`
//   apply_operators<CLAMPED>  applies the operators. Unless CLAMPED, it leaves out a final ReLU or clip
//   LOWEST, HIGHEST           the bounds of that final ReLU or clip, as the bits of fp16 numbers
//   ONLY_CLAMPS               whether there is no operator other than that final ReLU or clip
//   COPIES, store_copies      the number of INT8 copies of the output, and the function that stores them

// Applies the epilogue to N results.
template <int N> inline Vec<N> apply_epilogue(const Vec<N>& values, const ExtraInputs<N>& extras) {
  return apply_operators<true>(values, extras);
}

// Applies the epilogue to N results, and rounds them to fp16.
// Rounding is monotonic, so a final clamp can come after it, and take two numbers in each instruction.
template <int N> inline HalfVec<N> apply_epilogue_fp16(const Vec<N>& values, const ExtraInputs<N>& extras) {
  if (!HAS_HALF2_MAX || N % 2 != 0) return to_halves(apply_epilogue(values, extras));
  return clamp_halves(to_halves(apply_operators<false>(values, extras)), LOWEST, HIGHEST);
}

// The general form of `store_result`, for any type and strides. C++14 has no `if constexpr`, hence the struct.
template <bool IS_ONE_FP16_STORE> struct ResultStore {
  template <int AXIS, int N>
  static void store(const Args& args, const Coord& at, Vec<N> values, const ExtraInputs<N>& extras, bool exists) {
    values = apply_epilogue(values, extras);
    Out::store<AXIS, N>(args, at, values, exists);
    store_copies<AXIS>(args, at, values, exists);
  }
};

// The form of `store_result` for fp16 results that one instruction can store.
template <> struct ResultStore<true> {
  template <int AXIS, int N>
  static void store(const Args& args, const Coord& at, const Vec<N>& values, const ExtraInputs<N>& extras,
                    bool exists) {
    store_if(Out::address(args, Out::offset(at)), exists, apply_epilogue_fp16(values, extras).word());
  }
};

// Applies the epilogue to the N results along AXIS from `at` on, and stores them in Out if `exists`.
template <int AXIS, int N>
inline void store_result(const Args& args, const Coord& at, const Vec<N>& values, const ExtraInputs<N>& extras,
                         bool exists = true) {
  constexpr bool IS_ONE_FP16_STORE = Out::SIZE == 2 && Out::access_width(AXIS, N) == N && COPIES == 0;
  ResultStore<IS_ONE_FP16_STORE>::template store<AXIS>(args, at, values, extras, exists);
}
