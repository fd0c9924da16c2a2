// Upsamples the network's depth to the picture's size. Pixels that a crop cut off get NaN. It follows upsample.cu.

KERNEL {
  const Table& table = table_of(args);
  const int width = table.width;
  const int area = width * table.height;
  for (int index = blockIdx.x * THREADS + threadIdx.x; index < area; index += gridDim.x * THREADS) {
    const Pixel pixel = {table.column(index % width), table.row(index / width), output_of(args)};
    const float depth = pixel.is_visible() ? pixel.value(0) : not_a_number();
    // Multiplying by 0 gives NaN unless the depth is finite.
    if (pixel.is_visible() && depth * 0.0f != 0.0f) leave_to_host(args);
    ((float*)args.pointer[RESULT_SLOT])[index] = depth;
  }
}
