// What top_k.cu and top_k_long.cu share: sort keys for the elements of a line, which is one run along an axis.
// A key has the element's value in its high bits and its position in the low ones, so no two keys are equal.
//
// Generated constants:
//   ALONG, LENGTH   the axis that is searched, and its length
//   K               the number of elements to select
//   POSITION_BITS   an even number of bits that can hold any position
//   TEAM_SIZE       the threads that split one line

typedef unsigned long long Key;
constexpr unsigned POSITION_MASK = (1u << POSITION_BITS) - 1;
// An fp16 number that is converted to fp32 ends in 13 zero bits, of which a key drops 12.
constexpr int VALUE_BITS = X::SIZE == 2 ? 20 : 32;
constexpr int KEY_BITS = VALUE_BITS + POSITION_BITS;

// The key of the element `x` at `position`. A larger element has a larger key, and -0 counts as 0.
// Among equal elements, the first has the largest key.
inline Key key_of(float x, int position) {
  const unsigned bits = x == 0.0f ? 0 : __float_as_uint(x);
  const unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return (Key)(ordered >> (32 - VALUE_BITS)) << POSITION_BITS | (POSITION_MASK - position);
}

// The position in its line of the element that has `key`.
inline float position_of(Key key) { return (float)(POSITION_MASK - ((unsigned)key & POSITION_MASK)); }

// Calls `visit(x, key)` for every TEAM_SIZE-th element `x` of the line at `at`, from the position `member` on.
template <typename Visit> inline void for_each_key(const Args& args, Coord at, int member, Visit visit) {
  // The elements that a thread loads before it visits any, so that the loads overlap.
  constexpr int LOAD_BATCH = min(ceil_div(LENGTH, TEAM_SIZE), 6);
  NO_UNROLL for (int first = member; first < LENGTH; first += LOAD_BATCH * TEAM_SIZE) {
    float x[LOAD_BATCH];
    UNROLL for (int i = 0; i < LOAD_BATCH; i++) {
      at.i[ALONG] = min(first + i * TEAM_SIZE, LENGTH - 1);
      x[i] = X::get(args, at);
    }
    UNROLL for (int i = 0; i < LOAD_BATCH; i++) {
      if (first + i * TEAM_SIZE < LENGTH) visit(x[i], key_of(x[i], first + i * TEAM_SIZE));
    }
  }
}
