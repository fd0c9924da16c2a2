// A detector's second kernel: non-maximum suppression, in one block. It follows shared.cu, which lists its constants.
//
// It keeps the best pair, drops those that overlap it too much, and repeats. A dropped pair's key becomes 0.
// Nothing is sorted, so each kept detection costs one pass over the pairs.

// Oriented boxes are compared all with all. With more pairs than this, the host is faster.
constexpr int MOST_ORIENTED = 8 * THREADS;

struct Box { float side[4]; };  // left, top, right and bottom

// A candidate's box in the network's input, without any rotation.
inline Box box_of(const Args& args, int candidate) {
  const float x = read_output(args, BOXES_SLOT, 0, candidate);
  const float y = read_output(args, BOXES_SLOT, 1, candidate);
  const float right_or_width = read_output(args, BOXES_SLOT, 2, candidate);
  const float bottom_or_height = read_output(args, BOXES_SLOT, 3, candidate);
  if (HAS_CORNERS) return {{x, y, right_or_width, bottom_or_height}};
  return {{x - 0.5f * right_or_width, y - 0.5f * bottom_or_height,
           x + 0.5f * right_or_width, y + 0.5f * bottom_or_height}};
}

// Whether the classes of two pairs allow one of them to suppress the other.
inline bool can_suppress(const Args& args, Key a, Key b) {
  return table_of(args).across_classes || class_of(a) == class_of(b);
}

// The area of a box, or 0 if its sides are in the wrong order.
inline float area(const Box& box) {
  return fmaxf(box.side[2] - box.side[0], 0.0f) * fmaxf(box.side[3] - box.side[1], 0.0f);
}

// The intersection over union of two boxes.
inline float iou(const Box& a, const Box& b) {
  const float intersection = area({{fmaxf(a.side[0], b.side[0]), fmaxf(a.side[1], b.side[1]),
                                    fminf(a.side[2], b.side[2]), fminf(a.side[3], b.side[3])}});
  return intersection > 0.0f ? intersection / (area(a) + area(b) - intersection) : 0.0f;
}

// The mean and covariance of the points of an oriented box, and its area.
struct Gaussian {
  float x;
  float y;
  float xx;
  float yy;
  float xy;
  float area;
};

// The `Gaussian` of a candidate's oriented box.
inline Gaussian gaussian_of(const Args& args, int candidate) {
  const Box box = box_of(args, candidate);
  const float width = box.side[2] - box.side[0];
  const float height = box.side[3] - box.side[1];
  const float angle = read_output(args, EXTRAS_SLOT, 0, candidate);
  // The variances along the box's own axes.
  const float along = width * width / 12.0f;
  const float across = height * height / 12.0f;
  const float sine = sinf(angle);
  const float cosine = cosf(angle);
  return {
      0.5f * (box.side[0] + box.side[2]),
      0.5f * (box.side[1] + box.side[3]),
      along * cosine * cosine + across * sine * sine,
      along * sine * sine + across * cosine * cosine,
      (along - across) * sine * cosine,
      area(box),
  };
}

// ProbIoU, the overlap of two oriented boxes: 1 less the Hellinger distance of their Gaussians.
inline float probiou(const Gaussian& a, const Gaussian& b) {
  const float dx = a.x - b.x;
  const float dy = a.y - b.y;
  // The mean of the two covariances.
  const float xx = 0.5f * (a.xx + b.xx);
  const float yy = 0.5f * (a.yy + b.yy);
  const float xy = 0.5f * (a.xy + b.xy);
  const float determinant = fmaxf(xx * yy - xy * xy, 1e-12f);
  // The geometric mean of the two covariances' determinants, each of which is (area / 12)^2.
  const float mean_determinant = fmaxf(a.area * b.area / 144.0f, 1e-12f);
  const float bhattacharyya = (dx * dx * yy - 2.0f * dx * dy * xy + dy * dy * xx) / (8.0f * determinant)
                            + 0.5f * logf(determinant / mean_determinant);
  return 1.0f - sqrtf(1.0f - expf(-fminf(fmaxf(bhattacharyya, 1e-7f), 100.0f)));
}

// Drops each pair whose oriented box overlaps that of any better pair by more than `limit`, even if the better pair
// is dropped itself. The whole block must call this.
inline void suppress_oriented(const Args& args, Key* keys, int pairs, float limit) {
  // A bit for each of this thread's pairs. The keys must stay until all threads have compared them.
  unsigned dropped = 0;
  for (int index = threadIdx.x; index < pairs; index += THREADS) {
    const Key key = keys[index];
    const Gaussian gaussian = gaussian_of(args, candidate_of(key));
    for (int other_index = 0; other_index < pairs; other_index++) {
      const Key other = keys[other_index];
      if (other <= key || !can_suppress(args, other, key)) continue;
      if (probiou(gaussian, gaussian_of(args, candidate_of(other))) > limit) {
        dropped |= 1u << index / THREADS;
        break;
      }
    }
  }
  __syncthreads();
  for (int index = threadIdx.x; index < pairs; index += THREADS) {
    if (dropped >> index / THREADS & 1) keys[index] = 0;
  }
}

// The largest `key` of all the block's threads. The whole block must call this.
inline Key block_max(Key key) {
  constexpr int GROUPS = 16;
  __shared__ Key thread_keys[THREADS];
  __shared__ Key group_keys[GROUPS];
  thread_keys[threadIdx.x] = key;
  __syncthreads();
  if (threadIdx.x < GROUPS) {
    UNROLL for (int first = 0; first < THREADS; first += GROUPS) {
      key = thread_keys[first + threadIdx.x] > key ? thread_keys[first + threadIdx.x] : key;
    }
    group_keys[threadIdx.x] = key;
  }
  __syncthreads();
  UNROLL for (int group = 0; group < GROUPS; group++) key = group_keys[group] > key ? group_keys[group] : key;
  return key;
}

// Fills in the box, the mask's rectangle and the extras of a record that has its candidate, class and score.
inline void complete_record(const Args& args, Record& record) {
  const Table& table = table_of(args);
  const Box box = box_of(args, record.candidate);
  // The box's sides in the picture's pixels.
  int edges[4];
  UNROLL for (int i = 0; i < 4; i++) {
    record.bounds[i] = box.side[i];
    const float in_picture = box.side[i] * table.scale[i % 2] + table.shift[i % 2];
    edges[i] = (int)ceilf(fminf(fmaxf(in_picture, 0.0f), table.size[i % 2]));
  }
  UNROLL for (int axis = 0; axis < 2; axis++) {
    record.corner[axis] = edges[axis];
    record.extent[axis] = PROTOTYPES && edges[axis + 2] > edges[axis] ? edges[axis + 2] - edges[axis] : 0;
  }
  record.first_word = 0;
  for (int row = 0; row < EXTRAS; row++) {
    const float extra = read_output(args, EXTRAS_SLOT, row, record.candidate);
    ((float*)(&record + 1))[row] = extra;
    if (is_not_finite(extra)) leave_to_host(args);
  }
}

KERNEL {
  const Table& table = table_of(args);
  Scratch& scratch = scratch_of(args);
  const float limit = table.iou;
  const int most = table.most;
  int pairs = scratch.pairs;
  if (pairs > CAPACITY || (ORIENTED && limit >= 0.0f && pairs > MOST_ORIENTED)) {
    leave_to_host(args);
    pairs = 0;
  }
  if (ORIENTED && limit >= 0.0f) suppress_oriented(args, scratch.keys, pairs, limit);

  // Each pass drops the pair that the last pass kept and those that it suppresses, and finds the best of the rest.
  // A thread touches only its own keys, so they need no barrier.
  int count = 0;
  for (Key kept = 0; count < most; count++) {
    const bool suppresses = kept != 0 && !ORIENTED && limit >= 0.0f;
    const Box kept_box = box_of(args, suppresses ? candidate_of(kept) : 0);
    Key best = 0;
    for (int index = threadIdx.x; index < pairs; index += THREADS) {
      const Key key = scratch.keys[index];
      if (key == 0) continue;
      if (key == kept
          || (suppresses && can_suppress(args, key, kept) && iou(box_of(args, candidate_of(key)), kept_box) > limit)) {
        scratch.keys[index] = 0;
      } else if (key > best) {
        best = key;
      }
    }
    kept = block_max(best);
    if (kept == 0) break;
    if (threadIdx.x == 0) {
      Record& record = record_of(scratch.header, count);
      record.candidate = candidate_of(kept);
      record.id = class_of(kept);
      record.score = score_of(kept);
    }
  }
  __syncthreads();
  for (int index = threadIdx.x; index < count; index += THREADS) {
    complete_record(args, record_of(scratch.header, index));
  }
  __syncthreads();

  // One thread lays the masks out one after another, and writes the header.
  if (threadIdx.x == 0) {
    long long words = 0;
    for (int index = 0; PROTOTYPES && index < count; index++) {
      Record& record = record_of(scratch.header, index);
      record.first_word = (int)words;
      words += (long long)record.extent[0] * ceil_div(record.extent[1], 32);
    }
    if (words > table.mask_room) {
      leave_to_host(args);
      count = 0;
      words = 0;
    }
    scratch.pairs = 0;
    scratch.header.count = count;
    scratch.header.mask_words = (int)words;
  }
  __syncthreads();

  // The block copies the header and the records to the result.
  const int* from = (const int*)&scratch.header;
  const int length = (const int*)&record_of(scratch.header, scratch.header.count) - from;
  for (int word = threadIdx.x; word < length; word += THREADS) ((int*)args.pointer[RESULT_SLOT])[word] = from[word];
}
