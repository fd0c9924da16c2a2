// Runs a kernel: each thread of a block is a fiber.
//
// A warp runs as far as it can before the next one starts, and warps and blocks change their order,
// so that a missing barrier gives wrong numbers. Copies land only when they are awaited.
#include <vector>

#include "common.h"
#include "machine.h"

extern "C" void switch_stacks(void** from, void* to);
asm(R"(
.text
.local switch_stacks
switch_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
)");

namespace {

constexpr int ILLEGAL_ADDRESS = 700, ILLEGAL_INSTRUCTION = 715, MISALIGNED = 716;
constexpr size_t STACK = (64 << 10) + 320, MOST_SHARED = 256 << 10;

enum State { READY, DONE, BARRIER, SHUFFLE, LOAD, LOAD_TRANSPOSED, MULTIPLY, MULTIPLY_BYTES };
struct Copy { void* to; const void* from; int bytes, group; };

struct Fiber {
  void* stack;
  State state;
  // The operands of the instruction that it waits at.
  bool vote;
  float value, result;
  int mask;
  void* to;
  const void* from;
  unsigned b[2];
  std::vector<Copy> copies;
  int groups;
};

alignas(32) char stacks[1024][STACK], shared[MOST_SHARED];
Fiber fibers[1024], *self;
void* scheduler;
const Launch* launch;
extern Machine machine;

void wait_at(State state) {
  self->state = state;
  switch_stacks(&self->stack, scheduler);
}

void stop(int status, const char* what) {
  fault(status, what);
  wait_at(DONE);
}

void check_aligned(const void* at, int bytes) {
  if ((uintptr_t)at & (bytes - 1)) stop(MISALIGNED, "a misaligned access");
}

void check(const void* at, int bytes, bool global) {
  check_aligned(at, bytes);
  const size_t in_shared = (const char*)at - shared, in_device = (const char*)at - device_space;
  if (global || in_device < DEVICE_SPACE) {
    if (!allocated(at, bytes)) stop(ILLEGAL_ADDRESS, "an access outside any allocation");
  } else if (in_shared < MOST_SHARED && in_shared + bytes > launch->shared) {
    stop(ILLEGAL_ADDRESS, "an access past the end of shared memory");
  }
}

void check_shared(const void* at, int bytes) {
  if (size_t((const char*)at - shared) >= MOST_SHARED) stop(ILLEGAL_ADDRESS, "an address outside shared memory");
  check(at, bytes, false);
}

Machine machine = {
    {}, {}, {}, shared, check,
    [](bool vote) { return self->vote = vote, wait_at(BARRIER), self->vote; },
    [](float value, int mask) { return self->value = value, self->mask = mask, wait_at(SHUFFLE), self->result; },
    [](void* to, const void* from, int bytes, bool valid) {
      check_shared(to, bytes);
      // A copy of no bytes reads nothing, so it may point outside any allocation.
      valid ? check(from, bytes, true) : check_aligned(from, bytes);
      // From now on the old content may be gone, and the new may not have come.
      memset(to, 0xff, bytes);
      self->copies.push_back({to, valid ? from : nullptr, bytes, self->groups});
    },
    [] { self->groups++; },
    [](int pending) {
      auto copy = self->copies.begin();
      for (; copy != self->copies.end() && copy->group < self->groups - pending; copy++) {
        copy->from ? memcpy(copy->to, copy->from, copy->bytes) : memset(copy->to, 0, copy->bytes);
      }
      self->copies.erase(self->copies.begin(), copy);
    },
    [](unsigned* to, const void* row, bool transposed) {
      check_shared(row, 16), self->to = to, self->from = row, wait_at(transposed ? LOAD_TRANSPOSED : LOAD);
    },
    [](float* sums, const unsigned* a, unsigned b0, unsigned b1) {
      self->to = sums, self->from = a, self->b[0] = b0, self->b[1] = b1, wait_at(MULTIPLY);
    },
    [](int* sums, const unsigned* a, unsigned b0, unsigned b1) {
      self->to = sums, self->from = a, self->b[0] = b0, self->b[1] = b1, wait_at(MULTIPLY_BYTES);
    },
};

// mma.m16n8k16, with the fragments of the PTX ISA.
void multiply(Fiber* warp) {
  float a[16][16], b[16][8], product[16][8] = {};
  for (int lane = 0; lane < 32; lane++) {
    const int group = lane / 4, column = lane % 4 * 2;
    const unsigned* mine = (const unsigned*)warp[lane].from;
    for (int i = 0; i < 8; i++) a[group + i / 2 % 2 * 8][column + i % 2 + i / 4 * 8] = half_to_float(mine[i / 2] >> i % 2 * 16);
    for (int i = 0; i < 4; i++) b[column + i % 2 + i / 2 * 8][group] = half_to_float(warp[lane].b[i / 2] >> i % 2 * 16);
  }
  for (int m = 0; m < 16; m++) {
    for (int k = 0; k < 16; k++) {
      for (int n = 0; n < 8; n++) product[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 4; i++) ((float*)warp[lane].to)[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

// mma.m16n8k32 on signed bytes, likewise.
void multiply_bytes(Fiber* warp) {
  int a[16][32], b[8][32];
  for (int lane = 0; lane < 32; lane++) {
    const int group = lane / 4, column = lane % 4 * 4;
    for (int i = 0; i < 16; i++) a[group + i / 4 % 2 * 8][column + i % 4 + i / 8 * 16] = ((const signed char*)warp[lane].from)[i];
    for (int i = 0; i < 8; i++) b[group][column + i % 4 + i / 4 * 16] = ((const signed char*)warp[lane].b)[i];
  }
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 4; i++) {
      for (int k = 0; k < 32; k++) ((int*)warp[lane].to)[i] += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
    }
  }
}

// Runs a warp until each of its threads has ended or is at a barrier.
void run_warp(Fiber* warp) {
  for (;;) {
    bool collective = false, together = true;
    for (self = warp; self < warp + 32; self++) {
      machine.thread = {unsigned(self - fibers), 0, 0};
      if (self->state == READY) switch_stacks(&scheduler, self->stack);
      if (context_status) return;
      collective |= self->state > BARRIER;
      together &= self->state == warp->state;
    }
    if (!collective) return;
    if (!together) return fault(ILLEGAL_INSTRUCTION, "only part of a warp reached an instruction for all of it");
    const State state = warp->state;
    if (state == MULTIPLY) multiply(warp);
    if (state == MULTIPLY_BYTES) multiply_bytes(warp);
    for (int lane = 0; lane < 32; lane++) {
      if (state == SHUFFLE) warp[lane].result = warp[(lane ^ warp[lane].mask) % 32].value;
      // ldmatrix: lanes 8m to 8m + 7 name the rows of matrix m, and four lanes share each row.
      for (int m = 0; state == LOAD && m < 4; m++) {
        memcpy((unsigned*)warp[lane].to + m, (const char*)warp[8 * m + lane / 4].from + lane % 4 * 4, 4);
      }
      // With .trans, four lanes share each column.
      for (int i = 0; state == LOAD_TRANSPOSED && i < 8; i++) {
        memcpy((char*)warp[lane].to + 2 * i, (const char*)warp[i / 2 * 8 + lane % 4 * 2 + i % 2].from + lane / 4 * 2, 2);
      }
      warp[lane].state = READY;
    }
  }
}

void start() {
  launch->enter(&machine, launch->arguments);
  wait_at(DONE);
}

void run_block(bool backwards) {
  const unsigned threads = launch->threads, warps = (threads + 31) / 32;
  memset(shared, 0xff, launch->shared);
  for (unsigned thread = 0; thread < 32 * warps; thread++) {
    void** top = (void**)(stacks[thread] + STACK);
    top[-2] = (void*)start;
    Fiber& fiber = fibers[thread];
    fiber.stack = top - 8, fiber.state = thread < threads ? READY : DONE, fiber.groups = 0;
    fiber.copies.clear();
  }
  for (;; backwards = !backwards) {
    for (unsigned warp = 0; warp < warps && !context_status; warp++) run_warp(fibers + 32 * (backwards ? warps - 1 - warp : warp));
    unsigned waiting = 0, votes = 0;
    for (unsigned thread = 0; thread < threads; thread++) waiting += fibers[thread].state == BARRIER, votes += fibers[thread].vote;
    if (!waiting || context_status) return;
    if (waiting < threads) return fault(ILLEGAL_INSTRUCTION, "only part of a block reached a barrier");
    for (unsigned thread = 0; thread < threads; thread++) fibers[thread].state = READY, fibers[thread].vote = votes;
  }
}

}  // namespace

void run_kernel(const Launch& given) {
  static unsigned launches = 0;
  launch = &given;
  const auto [x, y, z] = given.blocks;
  const bool backwards = launches++ % 2;
  machine.grid = {x, y, z};
  memset(shared + given.shared, 0x5a, 1024);
  for (size_t step = 0, total = size_t(x) * y * z; step < total && !context_status; step++) {
    const size_t block = backwards ? total - 1 - step : step;
    machine.block = {unsigned(block % x), unsigned(block / x % y), unsigned(block / x / y)};
    run_block(step % 2 != backwards);
  }
  for (int past = 0; past < 1024; past++) {
    if (shared[given.shared + past] != 0x5a) return fault(ILLEGAL_ADDRESS, "a store past the end of shared memory");
  }
}
