// Confines a process to a few multiprocessors of a large GPU, through a green context (CUDA 12.4 and later).
// That changes no setting of the card. SMALL_GPU gives their number.
//
// Preloaded, it hands that context to whoever asks the driver for the primary one, and reports the smaller
// number. PyTorch must keep the primary context, so it calls `small_gpu_stream` instead.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *real_dlsym(void *library, const char *name) {
  void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return next(library, name);
}

#define DRIVER(name) ((__typeof__(name) *)real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))
#define MUST(name, ...) must(#name, DRIVER(name)(__VA_ARGS__) == CUDA_SUCCESS)

static void must(const char *what, int worked) {
  if (!worked) fprintf(stderr, "cannot confine the process to a part of the GPU: %s failed\n", what), exit(1);
}

static int wanted(void) { return atoi(getenv("SMALL_GPU")); }

static CUgreenCtx green(CUdevice device) {
  static CUgreenCtx made;
  if (made) return made;
  CUcontext primary;
  CUdevResource whole, part;
  CUdevResourceDesc description;
  unsigned parts = 1;
  MUST(cuInit, 0);
  MUST(cuDevicePrimaryCtxRetain, &primary, device);
  MUST(cuDeviceGetDevResource, device, &whole, CU_DEV_RESOURCE_TYPE_SM);
  MUST(cuDevSmResourceSplitByCount, &part, &parts, &whole, NULL, 0, wanted());
  must("getting exactly that number", (int)part.sm.smCount == wanted());
  MUST(cuDevResourceGenerateDesc, &description, &part, 1);
  MUST(cuGreenCtxCreate, &made, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
  return made;
}

CUstream small_gpu_stream(void) {
  CUstream stream;
  MUST(cuGreenCtxStreamCreate, &stream, green(0), CU_STREAM_NON_BLOCKING, 0);
  return stream;
}

static CUresult retain(CUcontext *context, CUdevice device) { return DRIVER(cuCtxFromGreenCtx)(context, green(device)); }

static CUresult attribute(int *value, CUdevice_attribute which, CUdevice device) {
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return *value = wanted(), CUDA_SUCCESS;
  return DRIVER(cuDeviceGetAttribute)(value, which, device);
}

// NVIDIA's libraries find the driver's functions through this one. Its older form ignores `found`.
static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags, void *found);

static CUresult look_up_old(const char *name, void **function, int version, cuuint64_t flags) {
  const CUresult status = look_up(name, function, version, flags, NULL);
  return status || *function ? status : CUDA_ERROR_NOT_FOUND;
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags, void *found) {
  const CUresult status = DRIVER(cuGetProcAddress_v2)(name, function, version, flags, found);
  if (status || !*function) return status;
  if (!strcmp(name, "cuDeviceGetAttribute")) *function = attribute;
  if (!strcmp(name, "cuGetProcAddress")) *function = version < 12000 ? (void *)look_up_old : (void *)look_up;
  return status;
}

void *dlsym(void *library, const char *name) {
  if (!strcmp(name, "cuDevicePrimaryCtxRetain")) return retain;
  if (!strcmp(name, "cuDeviceGetAttribute")) return attribute;
  if (!strcmp(name, "cuGetProcAddress")) return look_up_old;
  if (!strcmp(name, "cuGetProcAddress_v2")) return look_up;
  return real_dlsym(library, name);
}
