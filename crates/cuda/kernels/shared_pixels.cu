// Helpers for fused kernels, which pass pixels from one step to the next in shared memory, as fp16 with channels last.

// Loads N adjacent fp16 channels from shared memory. Unless `valid`, it returns zeros.
template <int N> inline Vec<N> load_shared(const char* from, bool valid) {
  Bits<2 * N> bits = {};
  if (valid) bits.word = *(const typename Word<2 * N>::Type*)from;
  Vec<N> values;
  UNROLL for (int l = 0; l < N; l++) values.v[l] = bits.half(l);
  return values;
}

// Stores N adjacent fp16 channels in shared memory.
template <int N> inline void store_shared(char* to, const HalfVec<N>& halves) {
  *(typename Word<2 * N>::Type*)to = halves.word();
}

// Shifts the range of `length` pixels that starts at `first` until it lies within 0..total, and returns its new start.
// A block at the edge of a picture then computes no pixels of the padding.
inline int shift_inside(int first, int length, int total) { return first < 0 ? 0 : min(first, total - length); }
