// The network's depth at each pixel of the picture, and NaN where a crop cut the picture off.

KERNEL {
  const Table& table = table_of(args);
  const int width = table.width, area = width * table.height;
  for (int index = blockIdx.x * THREADS + threadIdx.x; index < area; index += gridDim.x * THREADS) {
    const Pixel pixel = {table.column(index % width), table.row(index / width), (const float*)args.pointer[4]};
    const float depth = pixel.seen() ? pixel.value(0) : not_a_number();
    if (pixel.seen() && depth * 0.0f != 0.0f) report_fault(args);
    ((float*)args.pointer[1])[index] = depth;
  }
}
