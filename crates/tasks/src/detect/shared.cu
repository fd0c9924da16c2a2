// The memory that a detector's kernels share.

typedef unsigned long long Key;

struct Between { int low, high; float fraction; };  // `low` is negative where a crop cut the pixel off

// With masks, a `Between` follows for each of the picture's columns, then for each row.
struct Table {
  float threshold, iou;      // nothing is suppressed if `iou` is negative
  float scale[2], shift[2];  // from the model's input to the picture
  int size[2], most, every_class, across_classes, mask_room;
  int wanted[CLASSES];
};

// A kept detection. Its EXTRAS follow it.
struct Record {
  int candidate, id;
  float score, bounds[4];
  int corner[2], extent[2], first_word;  // of its mask, in the picture's pixels
};

// The result is this, the records, and then the masks' words.
struct Header { int count, mask_words; };

// The records follow, since the result may be slow to read.
struct Scratch {
  unsigned pairs, unused;  // 0 between frames
  Key keys[CAPACITY];
  Header header;
};

inline const Table& table_of(const Args& args) { return *(const Table*)args.pointer[0]; }
inline Scratch& scratch_of(const Args& args) { return *(Scratch*)args.pointer[3]; }
inline Record& record_of(Header& header, int index) {
  return *(Record*)((char*)(&header + 1) + index * (sizeof(Record) + 4 * EXTRAS));
}

// The host then decodes the outputs itself, or says what is wrong with them.
inline void leave_to_host(const Args& args) { *(int*)args.pointer[2] = 1; }

// The number in `row` for a candidate. The outputs are the scores, the boxes and the extras.
inline float read(const Args& args, int output, int row, int candidate) {
  return __ldg((const float*)args.pointer[4 + output] + row * CANDIDATES + candidate);
}

// Keys rise with the score, which is positive. Of equal scores, the first candidate and class has the largest.
inline Key key_of(float score, int candidate, int id) { return (Key)__float_as_uint(score) << 32 | ~(unsigned)(candidate * CLASSES + id); }
inline int candidate_of(Key key) { return ~(unsigned)key / CLASSES; }
inline int class_of(Key key) { return ~(unsigned)key % CLASSES; }
