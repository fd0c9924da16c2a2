// The result of an inlined step, which is never stored: its reader computes each element in place of loading it.
// It follows the step's epilogue and `produce`, in a namespace that has the alias `self`.
//
// Generated declarations:
//   locate(offset)   the coordinates of the element at that offset in the step's result
//   AXIS, V          the step can compute up to V adjacent elements along AXIS at once

// Takes the place of the reader's `Tensor`.
// The reader sees the step's result through the strides of `Layout`, from the element OFFSET on.
template <typename Layout, int OFFSET> struct Result {
  // Computes the N elements along READER_AXIS that start at the reader's coordinates `at`.
  template <int READER_AXIS, int N> static Vec<N> load(const Args& args, const Coord& at) {
    constexpr int W = min(Layout::access_width(READER_AXIS, N), V);
    Vec<N> values;
    UNROLL for (int first = 0; first < N; first += W) {
      const Coord step_at = self::locate(OFFSET + Layout::offset(at) + first * Layout::stride(READER_AXIS));
      const Vec<W> part =
          self::apply_epilogue(self::produce<W>(args, step_at), self::load_extras<AXIS, W>(args, step_at));
      UNROLL for (int l = 0; l < W; l++) values.v[first + l] = part.v[l];
    }
    return values;
  }
};
