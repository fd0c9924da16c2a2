// A grid of NODES, which splits each side of a cell between the output's positions into SPLIT parts.
//
// Scores are interpolated linearly, so a pixel's are a mixture of those at the four nodes around it. A class
// that leads at all four wins there. Otherwise the nodes' best classes compete, and the mixture of each node's
// next lower score bounds all the other classes.
//
// For each of RANKS, the scratch memory holds a PLANE of the nodes' classes and one of those next lower scores.

// Where several labels can hold or none, this one scores THRESHOLD everywhere. The lower class wins a tie.
constexpr int NO_CLASS = -1;

inline int* classes_of(const Args& args, int rank) { return (int*)args.pointer[3] + 2 * rank * PLANE; }
inline float* bounds_of(const Args& args, int rank) { return (float*)classes_of(args, rank) + PLANE; }

struct Rival { float score; int id; };

inline Rival first_rival() { return MULTILABEL ? Rival{THRESHOLD, NO_CLASS} : Rival{-infinity(), 0}; }
