// A convolution on an Orin's tensor cores, and nothing else. It follows patch.cu.

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(const Args args) {
  SHARED_BYTES(shared);
  convolve_patch(args, shared, NoPrologue());
}
