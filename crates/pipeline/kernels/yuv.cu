// From a YUV frame to RGB, with the very grey levels that the CPU gives. Every stage and crop then reads that.
//
// The pointers are a `Header`, the frame's planes, and the RGB rows. A thread makes four pixels, as three words.

// Where Y, U or V lies: a pixel's column and row, shifted right, are those of its value.
struct Component { int offset, stride, step, column_shift, row_shift; };

struct Header {
  int width, height;
  int black, luma, tints[4];  // as in `YuvToRgb`
  Component components[3];
};

inline unsigned level(int sum) { return sum < 0 ? 0 : min(sum >> 16, 255); }

KERNEL {
  const Header header = *(const Header*)args.pointer[0];
  const unsigned char* planes = (const unsigned char*)args.pointer[1];
  const int across = (header.width + 3) / 4;
  for (int at = blockIdx.x * THREADS + threadIdx.x; at < across * header.height; at += gridDim.x * THREADS) {
    const int row = at / across, left = at % across * 4;
    unsigned pixels[4];
    UNROLL for (int n = 0; n < 4; n++) {
      const int column = min(left + n, header.width - 1);
      int values[3];
      UNROLL for (int c = 0; c < 3; c++) {
        const Component own = header.components[c];
        values[c] = planes[own.offset + (row >> own.row_shift) * own.stride + (column >> own.column_shift) * own.step];
      }
      const int luma = header.luma * (values[0] - header.black) + (1 << 15), u = values[1] - 128, v = values[2] - 128;
      pixels[n] = level(luma + header.tints[0] * v) | level(luma + header.tints[1] * u + header.tints[2] * v) << 8 |
                  level(luma + header.tints[3] * u) << 16;
    }
    unsigned* words = (unsigned*)args.pointer[2] + 3 * at;
    UNROLL for (int w = 0; w < 3; w++) words[w] = pixels[w] >> 8 * w | pixels[w + 1] << (24 - 8 * w);
  }
}
