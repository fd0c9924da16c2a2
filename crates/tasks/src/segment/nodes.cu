// What a segmenter's kernels, leaders.cu and mask.cu, share. It follows upsample.cu.
// They find each pixel's best class without upsampling the scores of all classes.
//
// The nodes are a grid over the network's output, which divides each gap between two positions into SPLIT parts.
// Scores are interpolated linearly, so a pixel's scores are a weighted mean of those at the four nodes around it.
// A class that is best at all four nodes is therefore best at the pixel.
// Otherwise only the nodes' best classes are compared: the weighted mean of the nodes' next lower scores is an upper
// bound for every other class.
//
// Generated constants:
//   NODES, NODE_COLUMNS   the nodes of the whole grid, and of one row
//   RANKS                 the best classes that are kept for each node
//   PLANE                 the entries of a plane in the scratch memory, which has one for each node, and padding
//   MULTILABEL            whether each class has an independent score, so that a pixel may have no class
//   THRESHOLD             the score that means a probability of one half
//   OUTPUT_IS_IDS         whether the network's output holds class ids, and not scores
//   CLASSES               the number of labels
//   WIDE_IDS              whether the mask has two bytes for each pixel, and not one

// The class of a pixel that has none. With MULTILABEL, it competes with the score THRESHOLD.
// The lower id wins a tie, so a real class must score more than that.
constexpr int NO_CLASS = -1;

// The plane with each node's class of that `rank`, where rank 0 is the best.
inline int* classes_of(const Args& args, int rank) { return (int*)args.pointer[SCRATCH_SLOT] + 2 * rank * PLANE; }

// The plane with each node's highest score among the classes after that `rank`.
inline float* bounds_of(const Args& args, int rank) { return (float*)classes_of(args, rank) + PLANE; }

struct ScoredClass {
  float score;
  int id;
};

// The value from which a search for the best class starts.
inline ScoredClass initial_best() {
  return MULTILABEL ? ScoredClass{THRESHOLD, NO_CLASS} : ScoredClass{-infinity(), 0};
}
