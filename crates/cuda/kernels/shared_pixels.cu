// Pixels that a block keeps in shared memory: fp16, channels last, a constant pitch apart.

// N neighbouring channels, or zeros unless `valid`.
template <int N> inline Vec<N> load_shared(const char* from, bool valid) {
  Bits<2 * N> bits = {};
  if (valid) bits.word = *(const typename Word<2 * N>::Type*)from;
  Vec<N> values;
  UNROLL for (int l = 0; l < N; l++) values.v[l] = bits.half(l);
  return values;
}

template <int N> inline void store_shared(char* to, const Pairs<N>& pairs) { *(typename Word<2 * N>::Type*)to = pairs.word(); }

// Moves `length` pixels from `first` on so that all lie within `total`. Padding then costs no products.
inline int moved_inside(int first, int length, int total) { return first < 0 ? 0 : min(first, total - length); }
