// A network's first convolution, fused with the padding of its input's channels and the conversion to fp16 NHWC.
// It follows the Pad step in the namespace `source` (see pad.cu), and patch.cu in the namespace `dense`.
//
// Generated constants:
//   LOAD_WIDTH   the adjacent pixels of one input plane that a load takes

// A prologue for patch.cu that fills the patch from the planar input. The patch has only one K tile.
struct PaddingLoader : dense::NoPrologue {
  static constexpr bool LOADS_INPUT = true;

  // Writes the block's patch to `stage`.
  // In each round, a thread takes all channels of LOAD_WIDTH pixels, whose first x is a multiple of LOAD_WIDTH.
  void load(const Args& args, char* stage, const dense::Block& block) const {
    constexpr int LOADS_PER_ROW = ceil_div(dense::PW + LOAD_WIDTH - 1, LOAD_WIDTH);
    constexpr int ROUNDS = ceil_div(dense::PH * LOADS_PER_ROW, THREADS);
    const int top = block.top * dense::SH - dense::TOP;
    const int left = block.left * dense::SW - dense::LEFT;
    // The position in the patch of this thread's first pixel of a round. Alignment can make the column negative.
    const auto row_of = [](int round) { return int((round * THREADS + threadIdx.x) / LOADS_PER_ROW); };
    const auto column_of = [&](int round) {
      return int((round * THREADS + threadIdx.x) % LOADS_PER_ROW * LOAD_WIDTH) - (left & (LOAD_WIDTH - 1));
    };
    Vec<LOAD_WIDTH> planes[ROUNDS][dense::CHANNELS];
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const int y = top + row_of(round);
      const int x = left + column_of(round);
      const bool inside = row_of(round) < dense::PH && within(y, dense::IH) && within(x, dense::IW);
      UNROLL for (int channel = 0; channel < dense::CHANNELS; channel++) {
        Coord at = {{block.image, channel, y, x}};
        const bool is_input = source::unpad(at);
        const char* from = source::X::address(args, source::X::offset(at));
        planes[round][channel] = source::X::read<3, LOAD_WIDTH>(from, inside && is_input);
      }
    }
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      UNROLL for (int l = 0; l < LOAD_WIDTH; l++) {
        const int column = column_of(round) + l;
        Vec<dense::CHANNELS> pixel;
        UNROLL for (int channel = 0; channel < dense::CHANNELS; channel++) {
          pixel.v[channel] = planes[round][channel].v[l];
        }
        if (row_of(round) < dense::PH && within(column, dense::PW)) {
          store_shared(stage + row_of(round) * dense::ROW_PITCH + column * dense::PIXEL_PITCH, to_halves(pixel));
        }
      }
    }
  }
};

KERNEL_WITH_OCCUPANCY(dense::RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  dense::convolve_patch(args, shared, PaddingLoader());
}
