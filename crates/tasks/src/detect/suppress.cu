// Keeps the best pair, drops those that it suppresses, and repeats. One block does it all.
//
// Nothing is sorted, so the time is that of one pass over the pairs for each detection that is kept.

// Oriented boxes are compared each with each. Past so many, the host is quicker.
constexpr int MOST_ORIENTED = 8 * THREADS;

struct Box { float side[4]; };  // left, top, right, bottom

inline Box box_of(const Args& args, int candidate) {
  const float a = read(args, 1, 0, candidate), b = read(args, 1, 1, candidate);
  const float c = read(args, 1, 2, candidate), d = read(args, 1, 3, candidate);
  if (CORNERS) return {{a, b, c, d}};
  return {{a - 0.5f * c, b - 0.5f * d, a + 0.5f * c, b + 0.5f * d}};
}

// Whether one of two pairs can suppress the other.
inline bool are_rivals(const Args& args, Key a, Key b) { return table_of(args).across_classes || class_of(a) == class_of(b); }

inline float area(const Box& box) { return fmaxf(box.side[2] - box.side[0], 0.0f) * fmaxf(box.side[3] - box.side[1], 0.0f); }

inline float iou(const Box& a, const Box& b) {
  const float shared = area({{fmaxf(a.side[0], b.side[0]), fmaxf(a.side[1], b.side[1]),
                              fminf(a.side[2], b.side[2]), fminf(a.side[3], b.side[3])}});
  return shared > 0.0f ? shared / (area(a) + area(b) - shared) : 0.0f;
}

struct Gaussian { float x, y, xx, yy, xy, area; };

inline Gaussian gaussian_of(const Args& args, int candidate) {
  const Box box = box_of(args, candidate);
  const float width = box.side[2] - box.side[0], height = box.side[3] - box.side[1], angle = read(args, 2, 0, candidate);
  const float along = width * width / 12.0f, across = height * height / 12.0f, s = sinf(angle), c = cosf(angle);
  return {0.5f * (box.side[0] + box.side[2]), 0.5f * (box.side[1] + box.side[3]),
          along * c * c + across * s * s, along * s * s + across * c * c, (along - across) * s * c, area(box)};
}

inline float probiou(const Gaussian& a, const Gaussian& b) {
  const float dx = a.x - b.x, dy = a.y - b.y, xx = 0.5f * (a.xx + b.xx), yy = 0.5f * (a.yy + b.yy), xy = 0.5f * (a.xy + b.xy);
  const float determinant = fmaxf(xx * yy - xy * xy, 1e-12f), own = fmaxf(a.area * b.area / 144.0f, 1e-12f);
  const float distance = (dx * dx * yy - 2.0f * dx * dy * xy + dy * dy * xx) / (8.0f * determinant) + 0.5f * logf(determinant / own);
  return 1.0f - sqrtf(1.0f - expf(-fminf(fmaxf(distance, 1e-7f), 100.0f)));
}

// An oriented box yields to any better one, even one that is dropped itself. The whole block must call this.
inline void suppress_oriented(const Args& args, Key* keys, int pairs, float limit) {
  unsigned dropped = 0;
  for (int slot = threadIdx.x; slot < pairs; slot += THREADS) {
    const Key key = keys[slot];
    const Gaussian own = gaussian_of(args, candidate_of(key));
    for (int other = 0; other < pairs; other++) {
      const Key rival = keys[other];
      if (rival > key && are_rivals(args, rival, key) && probiou(own, gaussian_of(args, candidate_of(rival))) > limit) {
        dropped |= 1u << slot / THREADS;
        break;
      }
    }
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < pairs; slot += THREADS) {
    if (dropped >> slot / THREADS & 1) keys[slot] = 0;
  }
}

// The largest of all threads' keys. The whole block must call this.
inline Key largest(Key own) {
  constexpr int GROUPS = 16;
  __shared__ Key of_threads[THREADS], of_groups[GROUPS];
  of_threads[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x < GROUPS) {
    UNROLL for (int at = 0; at < THREADS; at += GROUPS) own = of_threads[at + threadIdx.x] > own ? of_threads[at + threadIdx.x] : own;
    of_groups[threadIdx.x] = own;
  }
  __syncthreads();
  UNROLL for (int group = 0; group < GROUPS; group++) own = of_groups[group] > own ? of_groups[group] : own;
  return own;
}

// Fills in a record that has its candidate, class and score.
inline void complete(const Args& args, Record& record) {
  const Table& table = table_of(args);
  const Box box = box_of(args, record.candidate);
  int edges[4];
  UNROLL for (int at = 0; at < 4; at++) {
    record.bounds[at] = box.side[at];
    edges[at] = (int)ceilf(fminf(fmaxf(box.side[at] * table.scale[at % 2] + table.shift[at % 2], 0.0f), table.size[at % 2]));
  }
  UNROLL for (int axis = 0; axis < 2; axis++) {
    record.corner[axis] = edges[axis];
    record.extent[axis] = PROTOTYPES && edges[axis + 2] > edges[axis] ? edges[axis + 2] - edges[axis] : 0;
  }
  record.first_word = 0;
  for (int row = 0; row < EXTRAS; row++) {
    const float number = ((float*)(&record + 1))[row] = read(args, 2, row, record.candidate);
    if (number * 0.0f != 0.0f) leave_to_host(args);
  }
}

KERNEL {
  const Table& table = table_of(args);
  Scratch& scratch = scratch_of(args);
  const float limit = table.iou;
  const int most = table.most;
  int pairs = scratch.pairs;
  if (pairs > CAPACITY || (ORIENTED && limit >= 0.0f && pairs > MOST_ORIENTED)) leave_to_host(args), pairs = 0;
  if (ORIENTED && limit >= 0.0f) suppress_oriented(args, scratch.keys, pairs, limit);

  // From here on, each thread keeps to its own slots.
  int count = 0;
  for (Key last = 0; count < most; count++) {
    const bool suppresses = last != 0 && !ORIENTED && limit >= 0.0f;
    const Box winner = box_of(args, suppresses ? candidate_of(last) : 0);
    Key best = 0;
    for (int slot = threadIdx.x; slot < pairs; slot += THREADS) {
      const Key key = scratch.keys[slot];
      if (key == 0) continue;
      if (key == last || (suppresses && are_rivals(args, key, last) && iou(box_of(args, candidate_of(key)), winner) > limit)) {
        scratch.keys[slot] = 0;
      } else if (key > best) {
        best = key;
      }
    }
    last = largest(best);
    if (last == 0) break;
    if (threadIdx.x == 0) {
      Record& record = record_of(scratch.header, count);
      record.candidate = candidate_of(last), record.id = class_of(last), record.score = __uint_as_float((unsigned)(last >> 32));
    }
  }
  __syncthreads();
  for (int index = threadIdx.x; index < count; index += THREADS) complete(args, record_of(scratch.header, index));
  __syncthreads();
  if (threadIdx.x == 0) {
    long long words = 0;
    for (int index = 0; PROTOTYPES && index < count; index++) {
      Record& record = record_of(scratch.header, index);
      record.first_word = (int)words;
      words += (long long)record.extent[0] * ceil_div(record.extent[1], 32);
    }
    if (words > table.mask_room) leave_to_host(args), words = count = 0;
    scratch.pairs = 0, scratch.header.count = count, scratch.header.mask_words = (int)words;
  }
  __syncthreads();
  const int* from = (const int*)&scratch.header;
  const int length = (const int*)&record_of(scratch.header, scratch.header.count) - from;
  for (int at = threadIdx.x; at < length; at += THREADS) ((int*)args.pointer[1])[at] = from[at];
}
