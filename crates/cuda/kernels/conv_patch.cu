// The entry point for a convolution by patch.cu that is fused with no other step. It follows patch.cu.

KERNEL_WITH_OCCUPANCY(RESIDENT_BLOCKS) {
  SHARED_BYTES(shared);
  convolve_patch(args, shared, NoPrologue());
}
