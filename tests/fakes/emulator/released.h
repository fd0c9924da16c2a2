// The names that the kernels of versions 0.1 and 0.2 have for the functions of shim.h.
// Tests run those releases on the emulator, to make the stores that today's programs must open.

#define widen half_to_float
#define narrow float_to_half
#define narrow_pair floats_to_half2
#define narrow_four floats_to_int8x4
#define fma_pair fma_half2
#define power_of_two fast_exp2
#define reciprocal fast_reciprocal
#define rough_silu fast_silu
#define load_fresh load_bypassing_l1
#define load_left_square wmma_load_a
#define load_right_square wmma_load_b
#define multiply_squares wmma_mma
#define store_square wmma_store
#define load_matrices ldmatrix
#define load_turned_matrices ldmatrix_transposed
#define multiply_matrices mma
