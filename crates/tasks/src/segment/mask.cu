// A segmenter's second kernel: for each pixel of the picture, the class whose bilinearly upsampled score is highest.
// It follows nodes.cu, which explains the method and lists the constants.
//
// A block computes one tile at a time in shared memory. Its threads first settle the pixels whose four nodes have the
// same best class, and queue the others. The queue is then split evenly, so that no warp waits for a few of its lanes.

constexpr int TILE_WIDTH = 128;
constexpr int TILE_HEIGHT = 16;
constexpr int TILE_PIXELS = TILE_WIDTH * TILE_HEIGHT;
// A thread takes this many consecutive rows of one column of a tile.
constexpr int ROWS_PER_THREAD = TILE_PIXELS / THREADS;

// A class in the mask.
typedef Word<1 + WIDE_IDS>::Type Id;

// Where a column or a row of the picture lies, in the network's output and among the nodes.
struct __align__(16) AxisPosition {
  Between between;
  int node_offset;  // of the column or row of nodes before it, in a plane of nodes
};

// The `AxisPosition` for `between`, along an axis whose nodes lie `node_stride` apart in a plane.
inline AxisPosition axis_position(const Between& between, int node_stride) {
  return {between, between.low < 0 ? 0 : (between.low * SPLIT + int(between.fraction * SPLIT)) * node_stride};
}

// How far `position` lies from the node before it towards the next node, from 0 to 1.
inline float node_fraction(const AxisPosition& position) {
  return position.between.fraction * SPLIT - int(position.between.fraction * SPLIT);
}

// Loads the entries of the four nodes around a pixel from a plane. `top_left` points to the first of them.
template <typename T> inline void load_corners(T (&corners)[4], const T* top_left) {
  UNROLL for (int k = 0; k < 4; k++) corners[k] = __ldg(top_left + k / 2 * NODE_COLUMNS + k % 2);
}

// The class of `pixel` if the output has one channel, which holds either class ids or the foreground's score.
inline int single_channel_class(const Args& args, const Pixel& pixel) {
  const float value = pixel.value(0);
  const int id = OUTPUT_IS_IDS ? (int)(value + 0.5f) : value > THRESHOLD;
  if (is_not_finite(value) || (OUTPUT_IS_IDS && (value < 0.0f || id >= CLASSES))) leave_to_host(args);
  return id;
}

// The best class of a pixel whose four nodes disagree.
// It tries the nodes' classes rank by rank, until the best one so far beats the bound on all that are left.
// If that never happens, it tries every class.
inline int best_class(const Args& args, const AxisPosition& column, const AxisPosition& row) {
  const Pixel pixel = {column.between, row.between, output_of(args)};
  ScoredClass best = initial_best();
  const auto consider = [&](int id, float score) {
    if (score > best.score || (score == best.score && id < best.id)) best = {score, id};
  };
  NO_UNROLL for (int rank = 0; rank < RANKS; rank++) {
    int ids[4];
    float bounds[4];
    float scores[4];
    load_corners(ids, classes_of(args, rank) + (column.node_offset + row.node_offset));
    load_corners(bounds, bounds_of(args, rank) + (column.node_offset + row.node_offset));
    UNROLL for (int k = 0; k < 4; k++) {
      bool is_new = !MULTILABEL || ids[k] != NO_CLASS;
      UNROLL for (int earlier = 0; earlier < k; earlier++) is_new &= ids[k] != ids[earlier];
      scores[k] = is_new ? pixel.value(ids[k]) : -infinity();
    }
    UNROLL for (int k = 0; k < 4; k++) consider(ids[k], scores[k]);
    const float fraction_x = node_fraction(column);
    const float bound_above = mix(bounds[0], bounds[1], fraction_x);
    const float bound_below = mix(bounds[2], bounds[3], fraction_x);
    if (best.score > mix(bound_above, bound_below, node_fraction(row))) return best.id;
  }
  UNROLL_BY(24) for (int id = 0; id < CHANNELS; id++) consider(id, pixel.value(id));
  return best.id;
}

// Copies `tile` from shared memory to the mask at `left` and `top`, with accesses of the type Access.
template <typename Access> inline void write_tile(const Args& args, const Id* tile, int left, int top) {
  constexpr int PIXELS_PER_ACCESS = sizeof(Access) / sizeof(Id);
  const Table& table = table_of(args);
  for (int pixel = threadIdx.x * PIXELS_PER_ACCESS; pixel < TILE_PIXELS; pixel += THREADS * PIXELS_PER_ACCESS) {
    const unsigned x = left + pixel % TILE_WIDTH;
    const unsigned y = top + pixel / TILE_WIDTH;
    if (x < table.width && y < table.height) {
      *(Access*)((Id*)args.pointer[RESULT_SLOT] + (y * table.width + x)) = *(const Access*)(tile + pixel);
    }
  }
}

KERNEL {
  __shared__ AxisPosition columns[TILE_WIDTH];
  __shared__ AxisPosition rows[TILE_HEIGHT];
  __shared__ __align__(16) Id tile[TILE_PIXELS];
  // The indices in `tile` of the pixels whose nodes disagree.
  __shared__ unsigned short queue[TILE_PIXELS];
  __shared__ int queued;
  const Table& table = table_of(args);
  const int width = table.width;
  const int height = table.height;
  const int tiles_across = ceil_div(width, TILE_WIDTH);
  for (int index = blockIdx.x; index < tiles_across * ceil_div(height, TILE_HEIGHT); index += gridDim.x) {
    const int left = index % tiles_across * TILE_WIDTH;
    const int top = index / tiles_across * TILE_HEIGHT;
    if (threadIdx.x < TILE_WIDTH) {
      columns[threadIdx.x] = axis_position(table.column(min(left + threadIdx.x, width - 1)), 1);
    }
    if (threadIdx.x < TILE_HEIGHT) {
      rows[threadIdx.x] = axis_position(table.row(min(top + threadIdx.x, height - 1)), NODE_COLUMNS);
    }
    if (threadIdx.x == 0) queued = 0;
    __syncthreads();

    const int x = threadIdx.x % TILE_WIDTH;
    const int first_y = threadIdx.x / TILE_WIDTH * ROWS_PER_THREAD;
    const AxisPosition column = columns[x];
    // A bit for each of this thread's pixels whose nodes disagree.
    unsigned unsettled = 0;
    UNROLL for (int n = 0; n < ROWS_PER_THREAD; n++) {
      const AxisPosition row = rows[first_y + n];
      const Pixel pixel = {column.between, row.between, output_of(args)};
      int ids[4] = {};
      if (CHANNELS > 1) load_corners(ids, classes_of(args, 0) + (column.node_offset + row.node_offset));
      tile[(first_y + n) * TILE_WIDTH + x] = !pixel.is_visible() ? NO_CLASS
                                           : CHANNELS > 1        ? ids[0]
                                                                 : single_channel_class(args, pixel);
      const bool nodes_disagree = pixel.is_visible() && ((ids[0] ^ ids[1]) | (ids[0] ^ ids[2]) | (ids[0] ^ ids[3]));
      unsettled |= unsigned(nodes_disagree) << n;
    }
    int next_entry = unsettled ? atomicAdd(&queued, __popc(unsettled)) : 0;
    for (; unsettled; unsettled &= unsettled - 1) {
      queue[next_entry++] = (first_y + __ffs(unsettled) - 1) * TILE_WIDTH + x;
    }
    __syncthreads();

    for (int entry = threadIdx.x; CHANNELS > 1 && entry < queued; entry += THREADS) {
      tile[queue[entry]] = best_class(args, columns[queue[entry] % TILE_WIDTH], rows[queue[entry] / TILE_WIDTH]);
    }
    __syncthreads();
    if (width * sizeof(Id) % 16 == 0) write_tile<uint4>(args, tile, left, top);
    else write_tile<Id>(args, tile, left, top);
  }
}
