// A segmenter's first kernel: finds the RANKS best classes at each node, and the next lower score after each.
// It follows nodes.cu, which lists its constants. A thread takes one node.

// The scores that a thread loads before it ranks any, so that the loads overlap. The batches are equally long.
constexpr int LOAD_BATCH = ceil_div(CHANNELS, ceil_div(CHANNELS, SPLIT == 1 ? 24 : 8));
constexpr bool HAS_PARTIAL_BATCH = CHANNELS % LOAD_BATCH != 0;

// The two positions of the network's output that a row or a column of nodes lies between.
inline Between node_position(int index) {
  return {index / SPLIT, ceil_div(index, SPLIT), index % SPLIT * (1.0f / SPLIT)};
}

KERNEL {
  const int node = blockIdx.x * THREADS + threadIdx.x;
  if (node >= NODES) return;
  const Pixel pixel = {node_position(node % NODE_COLUMNS), node_position(node / NODE_COLUMNS), output_of(args)};
  // The best classes so far, from the best down.
  ScoredClass best[RANKS + 1];
  UNROLL for (int rank = 0; rank <= RANKS; rank++) best[rank] = rank ? ScoredClass{-infinity(), 0} : initial_best();
  // A sum of scores times 0: it stays 0 while they are finite, and is NaN otherwise.
  float finite_check = 0.0f;
  NO_UNROLL for (int first = 0; first < CHANNELS; first += LOAD_BATCH) {
    float scores[LOAD_BATCH];
    UNROLL for (int n = 0; n < LOAD_BATCH; n++) {
      const int id = HAS_PARTIAL_BATCH ? min(first + n, CHANNELS - 1) : first + n;
      // With a SPLIT of 1, each node is a position of the output, and needs no interpolation.
      scores[n] = SPLIT > 1 ? pixel.value(id) : __ldg(pixel.output + node * PIXEL_STRIDE + id * CHANNEL_STRIDE);
    }
    UNROLL for (int n = 0; n < LOAD_BATCH; n++) {
      finite_check += scores[n] * 0.0f;
      const float score = HAS_PARTIAL_BATCH && first + n >= CHANNELS ? -infinity() : scores[n];
      // One step of an insertion sort: each class that this one beats moves down by a rank.
      UNROLL for (int rank = RANKS; rank >= 0; rank--) {
        if (score > best[rank].score) {
          best[rank] = rank && score > best[rank - 1].score ? best[rank - 1] : ScoredClass{score, first + n};
        }
      }
    }
  }
  if (finite_check != 0.0f) leave_to_host(args);
  UNROLL for (int rank = 0; rank < RANKS; rank++) {
    classes_of(args, rank)[node] = best[rank].id;
    bounds_of(args, rank)[node] = best[rank + 1].score;
  }
}
