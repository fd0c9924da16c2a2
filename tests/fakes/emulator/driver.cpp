// The stand-in driver's device, errors, modules and launches, and its ledger.
#include <dlfcn.h>
#include <fcntl.h>

#include <map>

#include "common.h"

std::recursive_mutex driver_lock;
int context_status = 0;

void fault(int status, const char* what) {
  fprintf(stderr, "the emulated GPU faulted: %s\n", what);
  context_status = context_status ?: status;
}

void count(const char* kind, int change) {
  static const char* const path = getenv("EMULATOR_LEDGER");
  if (!path) return;
  static const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
  static std::map<std::string, std::pair<long, long>> ledger;
  ledger[kind].first += change, ledger[kind].second += change >= 0;
  std::string text;
  for (const auto& [name, counts] : ledger) {
    char line[64];
    text.append(line, snprintf(line, sizeof line, "%-12s %12ld %12ld\n", name.c_str(), counts.first, counts.second));
  }
  if (pwrite(file, text.data(), text.size(), 0) < 0) abort();
}

namespace {

constexpr int INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY = 209, NOT_FOUND = 500;

const struct { int status; const char *name, *meaning; } ERRORS[] = {
    {1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {100, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {200, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {201, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for execution on the device"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "too many resources requested for launch"},
    {702, "CUDA_ERROR_LAUNCH_TIMEOUT", "the launch timed out and was terminated"},
    {715, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "an illegal instruction was encountered"},
    {716, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "operation not permitted when stream is capturing"},
    {901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "operation failed due to a previous error during capture"},
    {904, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "capturing stream has unjoined work"},
    {999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

int describe(int status, const char** text, bool name) {
  for (const auto& error : ERRORS) {
    if (error.status == status) return *text = name ? error.name : error.meaning, 0;
  }
  return *text = nullptr, INVALID_VALUE;
}

// A module is its own one function.
struct Module {
  void* library;
  decltype(Launch::enter) enter;
  double ms;
  unsigned most_shared;
};

thread_local void* context;

int sm() { return setting("EMULATOR_SM", 87); }
int most_shared() { return sm() >= 80 ? 163 << 10 : sm() >= 70 ? 96 << 10 : 48 << 10; }

}  // namespace

extern "C" {

int cuInit(unsigned) {
  LOCKED;
  // Kernels are linked against nothing, and find their mathematics here.
  static void* const mathematics = dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  return mathematics ? 0 : 999;
}

int cuDriverGetVersion(int* version) { LOCKED; return *version = setting("EMULATOR_CUDA", 12060), 0; }
int cuGetErrorName(int status, const char** text) { return describe(status, text, true); }
int cuGetErrorString(int status, const char** text) { return describe(status, text, false); }
int cuDeviceGetCount(int* count) { LOCKED; return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { LOCKED; return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int room, int) { LOCKED; return snprintf(name, room, "%s", getenv("EMULATOR_NAME") ?: "Orin"), 0; }
int cuDevicePrimaryCtxRetain(void** result, int) { LOCKED; return *result = &context_status, 0; }
int cuCtxSetCurrent(void* given) { return context = given, 0; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  LOCKED;
  switch (attribute) {
    case 8: return *value = 48 << 10, 0;
    case 12: return *value = sm() < 70 ? 32768 : 65536, 0;
    case 16: return *value = setting("EMULATOR_MULTIPROCESSORS", 8), 0;
    case 18: return *value = setting("EMULATOR_INTEGRATED", 1), 0;
    case 75: return *value = sm() / 10, 0;
    case 76: return *value = sm() % 10, 0;
    case 88: return *value = setting("EMULATOR_READS_PAGEABLE", 0), 0;
    case 97: return *value = most_shared(), 0;
    default: return INVALID_VALUE;
  }
}

int cuModuleLoadData(Module** module, const char* image) {
  LOCKED;
  if (!context) return INVALID_CONTEXT;
  int built_for, path = 0;
  if (sscanf(image, "emulated sm_%d %n", &built_for, &path) != 1) return INVALID_IMAGE;
  if (built_for > sm()) return NO_BINARY;
  void* library = dlopen(image + path, RTLD_NOW);
  if (!library) return fprintf(stderr, "%s\n", dlerror()), INVALID_IMAGE;
  // Each kernel gets a time of its own, so that the tuner's choices vary.
  const double ms = 0.3 + digest(strrchr(image, '/')) % 1000 * 3e-5;
  *module = new Module{library, (decltype(Launch::enter))dlsym(library, "enter"), ms, 48 << 10};
  return count("modules", 1), 0;
}

int cuModuleUnload(Module* module) {
  LOCKED;
  drain();
  return count("modules", -1), dlclose(module->library), delete module, context_status;
}

int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  LOCKED;
  return *function = module, strcmp(name, "run") ? NOT_FOUND : 0;
}

int cuFuncSetAttribute(Module* function, int attribute, int value) {
  LOCKED;
  return attribute != 8 || value > most_shared() ? INVALID_VALUE : (function->most_shared = value, 0);
}

int cuLaunchKernel(Module* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, Stream* stream, void** parameters, void**) {
  LOCKED;
  if (!context) return INVALID_CONTEXT;
  const bool grid_fits = x - 1 < 0x7fffffff && y - 1 < 65535 && z - 1 < 65535;
  if (!grid_fits || threads - 1 >= 1024 || threads_y * threads_z != 1 || shared > function->most_shared) return INVALID_VALUE;
  Launch launch = {function->enter, {x, y, z}, threads, shared, {}};
  memcpy(launch.arguments, parameters[0], sizeof launch.arguments);
  count("launches", 0);
  return enqueue(stream, function->ms, [launch] { run_kernel(launch); });
}

}  // extern "C"
