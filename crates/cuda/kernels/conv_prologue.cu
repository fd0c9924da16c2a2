// A convolution that applies element-wise operators to its input, as each tile arrives in shared memory.
// It follows those operators in the namespace `prologue`, and patch.cu in the namespace `dense`.

// Each thread changes the pieces that it has copied itself, so that no further barrier is needed.
// All of them hold the same channels, and the operators' side tensors are the same for every pixel.
struct Prologue : dense::NoPrologue {
  prologue::Sides<dense::CHUNK> sides;

  void fetch(const Args& args, const dense::Block& block, int tile) {
    const int channel = min(tile * dense::BK + dense::own_channel(), dense::DEPTH - dense::CHUNK);
    sides = prologue::fetch<1, dense::CHUNK>(args, At{{block.image, block.group * dense::DEPTH + channel}});
  }

  // The padding stays zero.
  void apply(const Args& args, char* stage, const dense::Block& block, int tile) const {
    dense::each_piece(args, stage, block, tile, [&](char* piece, const char*, bool valid) {
      if (valid) store_shared(piece, prologue::apply_as_halves(load_shared<dense::CHUNK>(piece, true), sides));
    });
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, dense::RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  dense::convolve_patch(args, shared, Prologue());
}
