// A convolution that applies element-wise operators to its input, as each K tile arrives in shared memory.
// It follows those operators, as the epilogue in the namespace `prologue`, and patch.cu in the namespace `dense`.

// A prologue for patch.cu in which each thread transforms the chunks that it copied itself, which needs no barrier.
// A thread's chunks all hold the same channels, and the operators' extra inputs do not vary by pixel.
// So one load of the extra inputs serves a whole K tile.
struct Prologue : dense::NoPrologue {
  prologue::ExtraInputs<dense::CHUNK> extras;

  // Loads the operators' extra inputs for this thread's channels of the K tile `tile`.
  void prepare(const Args& args, const dense::Block& block, int tile) {
    const int channel = min(tile * dense::BK + dense::chunk_channel(), dense::CHANNELS - dense::CHUNK);
    const Coord at = {{block.image, block.group * dense::CHANNELS + channel}};
    extras = prologue::load_extras<1, dense::CHUNK>(args, at);
  }

  // Applies the operators in place to this thread's chunks of the K tile in `stage`. The padding stays zero.
  void apply(const Args& args, char* stage, const dense::Block& block, int tile) const {
    dense::for_each_chunk(args, stage, block, tile, [&](char* chunk, const char*, bool valid) {
      if (valid) store_shared(chunk, prologue::apply_epilogue_fp16(load_shared<dense::CHUNK>(chunk, true), extras));
    });
  }
};

KERNEL_WITH_OCCUPANCY(dense::RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  dense::convolve_patch(args, shared, Prologue());
}
