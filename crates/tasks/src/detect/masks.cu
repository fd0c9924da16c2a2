// A detector's third kernel: each kept detection's mask within its box, at the picture's resolution, as bits.
// It follows shared.cu, which lists its constants.
//
// A thread computes one word, which is 32 pixels down one column of a box.
// Consecutive threads take consecutive columns, and so read the same few elements of each prototype.

KERNEL {
  const Table& table = table_of(args);
  Header& header = scratch_of(args).header;
  const Between* columns = (const Between*)(&table + 1);
  unsigned* words = (unsigned*)&record_of(*(Header*)args.pointer[RESULT_SLOT], header.count);
  const int total_words = header.mask_words;
  const int count = header.count;
  for (int word = blockIdx.x * THREADS + threadIdx.x; word < total_words; word += gridDim.x * THREADS) {
    // A binary search finds the detection whose mask has this word.
    int index = 0;
    for (int end = count; end - index > 1;) {
      const int middle = (index + end) / 2;
      if (record_of(header, middle).first_word <= word) index = middle;
      else end = middle;
    }
    const Record record = record_of(header, index);
    const int word_in_mask = word - record.first_word;
    const int top = word_in_mask / record.extent[0] * 32;
    const Between column = columns[record.corner[0] + word_in_mask % record.extent[0]];
    const Between* rows = columns + table.size[0] + record.corner[1] + top;

    float coefficients[PROTOTYPES];
    UNROLL for (int p = 0; p < PROTOTYPES; p++) coefficients[p] = read_output(args, EXTRAS_SLOT, p, record.candidate);
    // The mask's logit in one `row` of the prototypes, interpolated at this thread's column.
    const auto row_logit = [&](int row) {
      const float* first_row = (const float*)args.pointer[PROTOTYPES_SLOT] + row * PROTOTYPE_WIDTH;
      float left = 0.0f;
      float right = 0.0f;
      UNROLL for (int p = 0; p < PROTOTYPES; p++) {
        left += coefficients[p] * __ldg(first_row + p * PROTOTYPE_WIDTH * PROTOTYPE_HEIGHT + column.low);
        right += coefficients[p] * __ldg(first_row + p * PROTOTYPE_WIDTH * PROTOTYPE_HEIGHT + column.high);
      }
      return left + (right - left) * column.fraction;
    };

    unsigned bits = 0;
    // Consecutive pixels mostly lie between the same rows of the prototypes, so those rows' logits are kept.
    int row_above = -1;
    int row_below = -1;
    float above = 0.0f;
    float below = 0.0f;
    NO_UNROLL for (int y = 0; y < min(32, record.extent[1] - top) && column.low >= 0; y++) {
      const Between row = rows[y];
      if (row.low < 0) continue;
      if (row.low != row_above) {
        above = row.low == row_below ? below : row_logit(row.low);
        row_above = row.low;
      }
      if (row.high != row_below) {
        below = row.high == row_above ? above : row_logit(row.high);
        row_below = row.high;
      }
      const float logit = above + (below - above) * row.fraction;
      if (is_not_finite(logit)) leave_to_host(args);
      bits |= (unsigned)(logit > 0.0f) << y;
    }
    words[word] = bits;
  }
}
