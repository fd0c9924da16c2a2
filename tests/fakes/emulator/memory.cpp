// The stand-in driver's memory. It starts as NaN, lies between unmapped pages, and no address is
// used twice, so that a stale or stray pointer shows.
#include <sys/mman.h>

#include <map>

#include "common.h"

char* device_space = (char*)mmap(nullptr, DEVICE_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

namespace {

constexpr int INVALID_VALUE = 1, OUT_OF_MEMORY = 2;
constexpr size_t PAGE = 4096;

typedef std::pair<const char*, size_t> Allocation;
std::map<const char*, size_t> allocations;
Allocation recent[4];
size_t used, handed_out = PAGE;

size_t total() { return size_t(setting("EMULATOR_MEMORY_MIB", 4096)) << 20; }
size_t pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

bool holds(const Allocation& allocation, const void* at, size_t bytes) {
  const size_t offset = (const char*)at - allocation.first;
  return offset < allocation.second && bytes <= allocation.second - offset;
}

int allocate(char** at, size_t bytes) {
  if (int status = context_status ?: refuse_in_capture()) return status;
  if (!bytes) return INVALID_VALUE;
  if (bytes > total() - used || handed_out + pages(bytes) >= DEVICE_SPACE) return OUT_OF_MEMORY;
  if (mprotect(device_space + handed_out, pages(bytes), PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
  *at = (char*)memset(device_space + handed_out, 0xff, pages(bytes));
  allocations[*at] = bytes, used += bytes, handed_out += pages(bytes) + PAGE;
  return count("allocations", 1), 0;
}

int release(char* at) {
  if (int status = refuse_in_capture()) return status;
  if (!allocations.count(at)) return INVALID_VALUE;
  drain();
  const size_t bytes = allocations[at];
  for (size_t past = bytes; past < pages(bytes); past++) {
    // A caller cannot act on a failure to free, so this has to be louder.
    if (at[past] != char(0xff)) fault(700, "a store past the end of an allocation"), abort();
  }
  mmap(at, pages(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  for (Allocation& allocation : recent) allocation = {};
  allocations.erase(at), used -= bytes;
  return count("allocations", -1), context_status;
}

}  // namespace

bool allocated(const void* at, size_t bytes) {
  static unsigned turn;
  for (const Allocation& allocation : recent) {
    if (holds(allocation, at, bytes)) return true;
  }
  auto next = allocations.upper_bound((const char*)at);
  return next != allocations.begin() && holds(recent[turn++ % 4] = *--next, at, bytes);
}

extern "C" {

int cuDeviceTotalMem_v2(size_t* bytes, int) { LOCKED; return *bytes = total(), 0; }

int cuMemGetInfo_v2(size_t* free, size_t* all) {
  LOCKED;
  static size_t page_cache;
  page_cache += size_t(setting("EMULATOR_PAGE_CACHE_MIB", 0)) << 20;
  return *all = total(), *free = *all - std::min(*all, used + page_cache), context_status;
}

int cuMemAlloc_v2(char** at, size_t bytes) { LOCKED; return allocate(at, bytes); }
int cuMemFree_v2(char* at) { LOCKED; return release(at); }
int cuMemHostAlloc(char** at, size_t bytes, unsigned) { LOCKED; return allocate(at, bytes); }
int cuMemFreeHost(char* at) { LOCKED; return release(at); }
int cuMemHostGetDevicePointer_v2(char** at, char* host, unsigned) { LOCKED; return *at = host, 0; }

int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  LOCKED;
  if (bytes && !allocated(to, bytes)) return INVALID_VALUE;
  if (setting("EMULATOR_READS_PAGEABLE", 0)) return refuse_in_capture() ?: enqueue(stream, 0, [=] { memcpy(to, from, bytes); });
  return refuse_in_capture() ?: enqueue(stream, 0, [to, data = std::string(from, bytes)] { data.copy(to, data.size()); });
}

int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  LOCKED;
  if (bytes && !allocated(from, bytes)) return INVALID_VALUE;
  // A copy to pageable memory has ended when the call returns.
  return refuse_in_capture() ?: enqueue(stream, 0, [=] { memcpy(to, from, bytes); }) ?: drain();
}

int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  LOCKED;
  if (!allocated(to, bytes) || !allocated(from, bytes)) return INVALID_VALUE;
  return enqueue(stream, 0, [=] { memcpy(to, from, bytes); });
}

int cuMemsetD8Async(char* at, unsigned char byte, size_t bytes, Stream* stream) {
  LOCKED;
  if (bytes && !allocated(at, bytes)) return INVALID_VALUE;
  return enqueue(stream, 0, [=] { memset(at, byte, bytes); });
}

}  // extern "C"
