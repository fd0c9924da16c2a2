// Upsamples the network's depth to the picture's size. Pixels that a crop cut off get NaN. It follows upsample.cu.

KERNEL {
  const Table& table = table_of(args);
  const int width = table.width;
  const int area = width * table.height;
  for (int index = blockIdx.x * THREADS + threadIdx.x; index < area; index += gridDim.x * THREADS) {
    const Pixel pixel = {table.column(index % width), table.row(index / width), output_of(args)};
    const float depth = pixel.is_visible() ? pixel.value(0) : not_a_number();
    if (pixel.is_visible() && is_not_finite(depth)) leave_to_host(args);
    ((float*)args.pointer[RESULT_SLOT])[index] = depth;
  }
}
