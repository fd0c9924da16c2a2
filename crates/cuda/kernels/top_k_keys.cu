// An element of a line and its position make a key that no other element has.
// The line has LENGTH elements along ALONG, and LANES threads share it. POSITION_BITS hold any position.

typedef unsigned long long Key;
constexpr unsigned POSITION_MASK = (1u << POSITION_BITS) - 1;
// The last 13 bits of an fp16 number's fp32 form are zeros.
constexpr int VALUE_BITS = X::SIZE == 2 ? 20 : 32;
constexpr int KEY_BITS = VALUE_BITS + POSITION_BITS;

// Keys are ordered as their elements are, with -0 as 0. Of equal elements the first has the largest.
inline Key key_of(float x, int position) {
  const unsigned bits = x == 0.0f ? 0 : __float_as_uint(x);
  const unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return (Key)(ordered >> (32 - VALUE_BITS)) << POSITION_BITS | (POSITION_MASK - position);
}

inline float position_of(Key key) { return (float)(POSITION_MASK - ((unsigned)key & POSITION_MASK)); }

// Calls `visit` with each of a lane's elements and its key. The loads of a round do not wait for one another.
template <typename Visit> inline void each_element(const Args& args, At at, int lane, Visit visit) {
  constexpr int AHEAD = min(ceil_div(LENGTH, LANES), 6);
  _Pragma("unroll 1") for (int first = lane; first < LENGTH; first += AHEAD * LANES) {
    float x[AHEAD];
    UNROLL for (int i = 0; i < AHEAD; i++) {
      at.i[ALONG] = min(first + i * LANES, LENGTH - 1);
      x[i] = X::get(args, at);
    }
    UNROLL for (int i = 0; i < AHEAD; i++) {
      if (first + i * LANES < LENGTH) visit(x[i], key_of(x[i], first + i * LANES));
    }
  }
}
