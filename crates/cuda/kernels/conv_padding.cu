// A convolution that pads and converts its own input, as a network's first layer needs for its picture.
// It follows the padding's `unpad` in the namespace `source`, and patch.cu in the namespace `dense`. The patch is one tile.

struct PaddingLoader : dense::NoPrologue {
  static constexpr bool LOADS = true;

  // A thread takes RUN pixels that lie side by side in a picture's planes, and start on a multiple of RUN there.
  void load(const Args& args, char* stage, const dense::Block& block) const {
    constexpr int RUNS = ceil_div(dense::PW + RUN - 1, RUN);
    constexpr int ROUNDS = ceil_div(dense::PH * RUNS, THREADS);
    const int top = block.top * dense::SH - dense::TOP;
    const int left = block.left * dense::SW - dense::LEFT;
    const auto row_of = [](int round) { return int((round * THREADS + threadIdx.x) / RUNS); };
    const auto column_of = [&](int round) { return int((round * THREADS + threadIdx.x) % RUNS * RUN) - (left & (RUN - 1)); };
    Vec<RUN> planes[ROUNDS][dense::DEPTH];
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const int y = top + row_of(round);
      const int x = left + column_of(round);
      const bool inside = row_of(round) < dense::PH && within(y, dense::IH) && within(x, dense::IW);
      UNROLL for (int channel = 0; channel < dense::DEPTH; channel++) {
        At at = {{block.image, channel, y, x}};
        const bool is_input = source::unpad(at);
        planes[round][channel] = source::X::read<3, RUN>(source::X::address(args, source::X::offset(at)), inside && is_input);
      }
    }
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      UNROLL for (int l = 0; l < RUN; l++) {
        const int column = column_of(round) + l;
        Vec<dense::DEPTH> pixel;
        UNROLL for (int channel = 0; channel < dense::DEPTH; channel++) pixel.v[channel] = planes[round][channel].v[l];
        if (row_of(round) < dense::PH && within(column, dense::PW)) store_shared(stage + row_of(round) * dense::LINE + column * dense::PIXEL, narrow_all(pixel));
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, dense::RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  dense::convolve_patch(args, shared, PaddingLoader());
}
