// A convolution that pads and converts its own input, as a network's first layer needs for its picture.
// It follows the padding's `unpad` in the namespace `source`, and patch.cu in the namespace `dense`. The patch is one tile.

struct PaddingLoader : dense::NoPrologue {
  static constexpr bool LOADS = true;

  // Neighbouring threads take neighbouring pixels, which lie side by side in a picture's planes.
  void load(const Args& args, char* stage, const dense::Block& block) const {
    constexpr int PIXELS = dense::PH * dense::PW;
    constexpr int ROUNDS = ceil_div(PIXELS, THREADS);
    Vec<dense::DEPTH> values[ROUNDS];
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const unsigned pixel = round * THREADS + threadIdx.x;
      const int y = block.top * dense::SH - dense::TOP + pixel / dense::PW;
      const int x = block.left * dense::SW - dense::LEFT + pixel % dense::PW;
      const bool inside = pixel < PIXELS && within(y, dense::IH) && within(x, dense::IW);
      UNROLL for (int channel = 0; channel < dense::DEPTH; channel++) {
        At at = {{block.image, channel, y, x}};
        const bool is_input = source::unpad(at);
        values[round].v[channel] = source::X::read<1, 1>(source::X::address(args, source::X::offset(at)), inside && is_input).v[0];
      }
    }
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const unsigned pixel = round * THREADS + threadIdx.x;
      if (pixel < PIXELS) store_shared(stage + pixel / dense::PW * dense::LINE + pixel % dense::PW * dense::PIXEL, narrow_all(values[round]));
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, dense::RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  dense::convolve_patch(args, shared, PaddingLoader());
}
