// Ranks the classes at each node.

// So many scores are loaded before the first is needed.
constexpr int BATCH = ceil_div(DEPTH, ceil_div(DEPTH, SPLIT == 1 ? 24 : 8));

inline Between between(int node) { return {node / SPLIT, ceil_div(node, SPLIT), node % SPLIT * (1.0f / SPLIT)}; }

KERNEL {
  const int node = blockIdx.x * THREADS + threadIdx.x;
  if (node >= NODES) return;
  const Pixel pixel = {between(node % NODE_COLUMNS), between(node / NODE_COLUMNS), (const float*)args.pointer[4]};
  Rival best[RANKS + 1];
  UNROLL for (int rank = 0; rank <= RANKS; rank++) best[rank] = rank ? Rival{-infinity(), 0} : first_rival();
  float poison = 0.0f;
  _Pragma("unroll 1") for (int first = 0; first < DEPTH; first += BATCH) {
    float scores[BATCH];
    UNROLL for (int n = 0; n < BATCH; n++) {
      const int id = DEPTH % BATCH ? min(first + n, DEPTH - 1) : first + n;
      scores[n] = SPLIT > 1 ? pixel.value(id) : __ldg(pixel.output + node * PIXEL_STEP + id * CHANNEL_STEP);
    }
    UNROLL for (int n = 0; n < BATCH; n++) {
      poison += scores[n] * 0.0f;
      const float score = DEPTH % BATCH && first + n >= DEPTH ? -infinity() : scores[n];
      UNROLL for (int rank = RANKS; rank >= 0; rank--) {
        if (score > best[rank].score) best[rank] = rank && score > best[rank - 1].score ? best[rank - 1] : Rival{score, first + n};
      }
    }
  }
  if (poison != 0.0f) report_fault(args);
  UNROLL for (int rank = 0; rank < RANKS; rank++) {
    classes_of(args, rank)[node] = best[rank].id;
    bounds_of(args, rank)[node] = best[rank + 1].score;
  }
}
