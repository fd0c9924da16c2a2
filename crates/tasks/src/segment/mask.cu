// From scores to a class for each pixel of the picture: enlarged first, then the best is taken.
//
// A block makes a tile at a time. Its threads settle the pixels whose nodes agree, and queue the others. Then
// they share that queue, so that no warp waits for a few of its threads. The tile leaves in whole lines.

constexpr int TILE_WIDTH = 128, TILE_HEIGHT = 16, TILE = TILE_WIDTH * TILE_HEIGHT, RUN = TILE / THREADS;

typedef Word<1 + WIDE>::Type Id;

// A column or a row of the picture, and the offset of the node before it.
struct __align__(16) Line { Between between; int node; };

inline Line line_at(const Between& between, int step) {
  return {between, between.low < 0 ? 0 : (between.low * SPLIT + int(between.fraction * SPLIT)) * step};
}

inline float past_node(const Line& line) { return line.between.fraction * SPLIT - int(line.between.fraction * SPLIT); }

template <typename T> inline void load_corners(T (&corners)[4], const T* first) {
  UNROLL for (int k = 0; k < 4; k++) corners[k] = __ldg(first + k / 2 * NODE_COLUMNS + k % 2);
}

inline int of_one_channel(const Args& args, const Pixel& pixel) {
  const float score = pixel.value(0);
  const int id = IDS ? (int)(score + 0.5f) : score > THRESHOLD;
  if (score * 0.0f != 0.0f || (IDS && (score < 0.0f || id >= CLASSES))) report_fault(args);
  return id;
}

inline int contest(const Args& args, const Line& column, const Line& row) {
  const Pixel pixel = {column.between, row.between, (const float*)args.pointer[4]};
  Rival best = first_rival();
  const auto enter = [&](int id, float score) {
    if (score > best.score || (score == best.score && id < best.id)) best = {score, id};
  };
  _Pragma("unroll 1") for (int rank = 0; rank < RANKS; rank++) {
    int ids[4];
    float bounds[4], scores[4];
    load_corners(ids, classes_of(args, rank) + (column.node + row.node));
    load_corners(bounds, bounds_of(args, rank) + (column.node + row.node));
    UNROLL for (int k = 0; k < 4; k++) {
      bool is_new = !MULTILABEL || ids[k] != NO_CLASS;
      UNROLL for (int earlier = 0; earlier < k; earlier++) is_new &= ids[k] != ids[earlier];
      scores[k] = is_new ? pixel.value(ids[k]) : -infinity();
    }
    UNROLL for (int k = 0; k < 4; k++) enter(ids[k], scores[k]);
    const float across = past_node(column);
    if (best.score > mix(mix(bounds[0], bounds[1], across), mix(bounds[2], bounds[3], across), past_node(row))) return best.id;
  }
  _Pragma("unroll 24") for (int id = 0; id < DEPTH; id++) enter(id, pixel.value(id));
  return best.id;
}

// Copies a tile to the mask, a `Piece` at a time.
template <typename Piece> inline void write_tile(const Args& args, const Id* tile, int left, int top) {
  constexpr int EACH = sizeof(Piece) / sizeof(Id);
  const Table& table = table_of(args);
  for (int at = threadIdx.x * EACH; at < TILE; at += THREADS * EACH) {
    const unsigned x = left + at % TILE_WIDTH, y = top + at / TILE_WIDTH;
    if (x < table.width && y < table.height) *(Piece*)((Id*)args.pointer[1] + (y * table.width + x)) = *(const Piece*)(tile + at);
  }
}

KERNEL {
  __shared__ Line columns[TILE_WIDTH], rows[TILE_HEIGHT];
  __shared__ __align__(16) Id tile[TILE];
  __shared__ unsigned short queue[TILE];
  __shared__ int queued;
  const Table& table = table_of(args);
  const int width = table.width, height = table.height, across = ceil_div(width, TILE_WIDTH);
  for (int index = blockIdx.x; index < across * ceil_div(height, TILE_HEIGHT); index += gridDim.x) {
    const int left = index % across * TILE_WIDTH, top = index / across * TILE_HEIGHT;
    if (threadIdx.x < TILE_WIDTH) columns[threadIdx.x] = line_at(table.column(min(left + threadIdx.x, width - 1)), 1);
    if (threadIdx.x < TILE_HEIGHT) rows[threadIdx.x] = line_at(table.row(min(top + threadIdx.x, height - 1)), NODE_COLUMNS);
    if (threadIdx.x == 0) queued = 0;
    __syncthreads();

    const int x = threadIdx.x % TILE_WIDTH, first = threadIdx.x / TILE_WIDTH * RUN;
    const Line column = columns[x];
    unsigned contested = 0;
    UNROLL for (int n = 0; n < RUN; n++) {
      const Line row = rows[first + n];
      const Pixel pixel = {column.between, row.between, (const float*)args.pointer[4]};
      int ids[4] = {};
      if (DEPTH > 1) load_corners(ids, classes_of(args, 0) + (column.node + row.node));
      tile[(first + n) * TILE_WIDTH + x] = !pixel.seen() ? NO_CLASS : DEPTH > 1 ? ids[0] : of_one_channel(args, pixel);
      contested |= unsigned(pixel.seen() && ((ids[0] ^ ids[1]) | (ids[0] ^ ids[2]) | (ids[0] ^ ids[3]))) << n;
    }
    for (int at = contested ? atomicAdd(&queued, __popc(contested)) : 0; contested; contested &= contested - 1) {
      queue[at++] = (first + __ffs(contested) - 1) * TILE_WIDTH + x;
    }
    __syncthreads();

    for (int at = threadIdx.x; DEPTH > 1 && at < queued; at += THREADS) {
      tile[queue[at]] = contest(args, columns[queue[at] % TILE_WIDTH], rows[queue[at] / TILE_WIDTH]);
    }
    __syncthreads();
    if (width * sizeof(Id) % 16 == 0) write_tile<uint4>(args, tile, left, top);
    else write_tile<Id>(args, tile, left, top);
  }
}
