// The buffers that a detector's kernels share: select.cu, suppress.cu and masks.cu, which run in that order.
// A candidate is one of the boxes that the network proposes. A pair is a candidate with one of its classes.
//
// Generated constants:
//   CANDIDATES, CLASSES   the network's boxes and classes
//   HAS_CORNERS           whether a box is its left, top, right and bottom, and not its centre and size
//   ORIENTED              whether the boxes are rotated. The angle is then a candidate's one extra number
//   EXTRAS                a candidate's numbers beside its box and scores: an angle, keypoints or mask coefficients
//   CAPACITY              the most pairs over the threshold that the scratch memory holds
//   HIGHEST_SCORE         a score above this is not a probability, and is left to the host
//   PROTOTYPES            the mask prototypes, or 0. Each has PROTOTYPE_HEIGHT by PROTOTYPE_WIDTH elements

// The slots of the kernels' pointers, as `GpuDecoder::kernels` orders them.
constexpr int TABLE_SLOT = 0;
constexpr int RESULT_SLOT = 1;
constexpr int FALLBACK_SLOT = 2;
constexpr int SCRATCH_SLOT = 3;
constexpr int SCORES_SLOT = 4;
constexpr int BOXES_SLOT = 5;
constexpr int EXTRAS_SLOT = 6;
constexpr int PROTOTYPES_SLOT = 7;

// A pair's score, candidate and class in one number: see `key_of`.
typedef unsigned long long Key;

// The two rows, or the two columns, of the prototypes that a pixel of the picture lies between.
struct Between {
  int low;  // negative if a crop cut the pixel off
  int high;
  float fraction;  // the interpolation weight of `high`
};

// The settings for one picture. With masks, a `Between` follows for each of its columns, and then for each row.
struct Table {
  float threshold;     // a pair must score more than this
  float iou;           // the overlap above which a pair is suppressed. If it is negative, none is
  float scale[2];      // x and y in the network's input, times `scale` plus `shift`, are those in the picture
  float shift[2];
  int size[2];         // the picture's width and height
  int most;            // the most detections that are kept
  int every_class;     // whether a candidate is paired with every class, and not only with its best
  int across_classes;  // whether pairs of different classes suppress each other
  int mask_room;       // the words for masks that the result has room for
  int wanted[CLASSES];
};

// A kept detection. Its EXTRAS floats follow it.
struct Record {
  int candidate;
  int id;           // its class
  float score;
  float bounds[4];  // left, top, right and bottom in the network's input
  int corner[2];    // the left and top of its mask, in the picture's pixels
  int extent[2];    // the width and height of its mask
  int first_word;   // the start of its mask among the masks' words
};

// The start of the result. `count` records follow, and then the masks' words.
struct Header {
  int count;
  int mask_words;
};

// The scratch memory. Records follow its header, as in the result. The kernels work on these, because the result
// may lie in memory that is slow for the GPU to read.
struct Scratch {
  unsigned pairs;  // the pairs over the threshold, which may be more than CAPACITY. It is 0 between frames
  unsigned padding;
  Key keys[CAPACITY];
  Header header;
};

inline const Table& table_of(const Args& args) { return *(const Table*)args.pointer[TABLE_SLOT]; }
inline Scratch& scratch_of(const Args& args) { return *(Scratch*)args.pointer[SCRATCH_SLOT]; }

// The record number `index` of those that follow `header`.
inline Record& record_of(Header& header, int index) {
  return *(Record*)((char*)(&header + 1) + index * (sizeof(Record) + 4 * EXTRAS));
}

// Sets the flag that makes the host ignore the result. It then decodes the outputs itself, or says what is wrong.
inline void leave_to_host(const Args& args) { *(int*)args.pointer[FALLBACK_SLOT] = 1; }

// One of a candidate's numbers from the network's output at `slot`, which is [row][candidate].
inline float read_output(const Args& args, int slot, int row, int candidate) {
  return __ldg((const float*)args.pointer[slot] + row * CANDIDATES + candidate);
}

// The key of a pair whose score is positive. A higher score has a larger key.
// Among equal scores, the first candidate and then the first class has the largest key.
inline Key key_of(float score, int candidate, int id) {
  return (Key)__float_as_uint(score) << 32 | ~(unsigned)(candidate * CLASSES + id);
}

inline float score_of(Key key) { return __uint_as_float((unsigned)(key >> 32)); }
inline int candidate_of(Key key) { return ~(unsigned)key / CLASSES; }
inline int class_of(Key key) { return ~(unsigned)key % CLASSES; }
