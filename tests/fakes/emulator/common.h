// What the three stand-in libraries share. README.md lists the variables.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>

inline double setting(const char* name, double otherwise) {
  const char* text = getenv(name);
  return text && *text ? atof(text) : otherwise;
}

inline uint64_t digest(const std::string& text) { return std::hash<std::string>()(text); }

// The status that EMULATOR_FAULT (`NAME=STATUS|abort|hang`, then `@CALLS_THAT_SUCCEED`) gives this call.
inline int injected(const char* function) {
  static const char* const fault = getenv("EMULATOR_FAULT");
  static long calls = 0;
  const size_t length = strlen(function);
  if (!fault || strncmp(fault, function, length) || fault[length] != '=') return 0;
  const char *what = fault + length + 1, *after = strchr(what, '@');
  if (after && __atomic_fetch_add(&calls, 1, __ATOMIC_RELAXED) < atol(after + 1)) return 0;
  if (!strncmp(what, "abort", 5)) abort();
  while (!strncmp(what, "hang", 4)) pause();
  return atoi(what);
}

#define FAULTS if (int status = injected(__func__)) return status

// The rest is in the driver, and is used under this lock.
extern std::recursive_mutex driver_lock;
#define LOCKED std::lock_guard<std::recursive_mutex> guard(driver_lock); FAULTS

// Notes in the ledger that one thing of a kind was made (1) or destroyed (-1).
void count(const char* kind, int change);

// Queues `work`, which claims to take `ms`. A fault in it is reported by a later call.
struct Stream;
int enqueue(Stream* stream, double ms, std::function<void()> work);

// Runs all that is queued, and gives the context's status.
int drain();

// Refuses a call that no capture allows, and spoils that capture.
int refuse_in_capture();

// Whether the bytes lie in one live allocation.
bool allocated(const void* at, size_t bytes);

// Kills the context, as a fault on a GPU does.
extern int context_status;
void fault(int status, const char* what);

struct Launch {
  void (*enter)(struct Machine*, const void*);
  unsigned blocks[3], threads, shared;
  char arguments[128];
};
void run_kernel(const Launch& launch);

// All device memory lies in this range of addresses.
extern char* device_space;
constexpr size_t DEVICE_SPACE = 1ull << 40;
