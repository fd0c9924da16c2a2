// The result of an inlined step. It takes the place of a `Tensor`, and computes each element as it is loaded.
//
// It follows the step's `produce` and epilogue, in a namespace that is also called `self`.
// `locate` turns an offset into the step's result into coordinates. The step computes up to V elements at once.
// The reader sees the result through the strides of `Layout`, from the element OFFSET on.

template <typename Layout, int OFFSET> struct Result {
  template <int READER_AXIS, int N> static Vec<N> load(const Args& args, const At& at) {
    constexpr int W = min(Layout::width(READER_AXIS, N), V);
    Vec<N> values;
    UNROLL for (int first = 0; first < N; first += W) {
      const At own = self::locate(OFFSET + Layout::offset(at) + first * Layout::stride(READER_AXIS));
      const Vec<W> part = self::apply(self::produce<W>(args, own), self::fetch<AXIS, W>(args, own));
      UNROLL for (int l = 0; l < W; l++) values.v[first + l] = part.v[l];
    }
    return values;
  }
};
