// Converts a YUV frame to packed RGB, with exactly the CPU's grey levels. Every stage and crop then reads the RGB.
//
// The pointers are a `Header`, the frame's planes, and the RGB rows, which are padded to a multiple of four pixels.
// A thread converts four adjacent pixels at a time, and stores them as three words. It has no generated constants.

// The layout of the Y, U or V samples in the frame's planes.
struct Component {
  int offset;        // of the first sample, in bytes
  int row_stride;
  int sample_stride;
  int column_shift;  // a pixel's column and row, shifted right by these, are those of its sample
  int row_shift;
};

struct Header {
  int width;
  int height;
  // The fields of `YuvToRgb`, whose weights have 16 fractional bits.
  int black;     // the luma of black
  int luma;      // the weight of luma
  int tints[4];  // the weights of V in red, of U and V in green, and of U in blue
  Component components[3];
};

// Converts a number with 16 fractional bits to a grey level from 0 to 255.
inline unsigned to_level(int fixed) { return fixed < 0 ? 0 : min(fixed >> 16, 255); }

KERNEL {
  const Header header = *(const Header*)args.pointer[0];
  const unsigned char* planes = (const unsigned char*)args.pointer[1];
  // An item is four adjacent pixels.
  const int row_items = (header.width + 3) / 4;
  for (int item = blockIdx.x * THREADS + threadIdx.x; item < row_items * header.height; item += gridDim.x * THREADS) {
    const int row = item / row_items;
    const int left = item % row_items * 4;
    unsigned pixels[4];
    UNROLL for (int n = 0; n < 4; n++) {
      const int column = min(left + n, header.width - 1);
      int yuv[3];
      UNROLL for (int c = 0; c < 3; c++) {
        const Component component = header.components[c];
        const int row_start = component.offset + (row >> component.row_shift) * component.row_stride;
        yuv[c] = planes[row_start + (column >> component.column_shift) * component.sample_stride];
      }
      // Adding a half here rounds all three channels.
      const int luma = header.luma * (yuv[0] - header.black) + (1 << 15);
      const int u = yuv[1] - 128;
      const int v = yuv[2] - 128;
      pixels[n] = to_level(luma + header.tints[0] * v)
                | to_level(luma + header.tints[1] * u + header.tints[2] * v) << 8
                | to_level(luma + header.tints[3] * u) << 16;
    }
    unsigned* words = (unsigned*)args.pointer[2] + 3 * item;
    UNROLL for (int w = 0; w < 3; w++) words[w] = pixels[w] >> 8 * w | pixels[w + 1] << (24 - 8 * w);
  }
}
