/* A stand-in for libcuda: it describes the profile's GPU, and can make no context. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID_VALUE, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE, NOT_SUPPORTED = 801, UNKNOWN = 999 };

static const struct {
    int status;
    const char *name, *text;
} errors[] = {
    {OK, "CUDA_SUCCESS", "no error"},
    {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {UNKNOWN, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

static int initialized;

/* Gives 0, or why the node cannot be opened. A FIFO makes this hang, like a stuck driver. */
static int try_node(const char *path) {
    int file = open(path, O_RDONLY);
    return file < 0 ? errno : close(file);
}

static int check(int device) { return !initialized ? NOT_INITIALIZED : device ? INVALID_DEVICE : OK; }

int cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    int failure = try_node("/dev/nvmap");
    if (failure) {
        fprintf(stderr, "NvRmMemInitNvmap failed with %s\n", strerror(failure));
        return UNKNOWN;
    }
    if (try_node("/dev/nvhost-ctrl-gpu") && try_node("/dev/nvidiactl")) return NO_DEVICE;
    if (try_node("/dev/dri/renderD128") == EACCES) return NOT_SUPPORTED;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && visible[0] != '0') return NO_DEVICE;
    initialized = 1;
    return OK;
}

int cuDriverGetVersion(int *version) {
    *version = MAJOR * 1000 + MINOR * 10;
    return OK;
}

int cuDeviceGetCount(int *count) {
    *count = initialized;
    return check(0);
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return check(ordinal);
}

int cuDeviceGetName(char *name, int length, int device) {
    if (length <= 0) return INVALID_VALUE;
    snprintf(name, (size_t)length, "%s", GPU);
    return check(device);
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = (size_t)MEMORY_MIB << 20;
    return check(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 1: *value = 1024; break;      /* threads per block */
    case 8: *value = 48 << 10; break;  /* shared memory per block */
    case 10: *value = 32; break;       /* warp size */
    case 12: *value = REGISTERS; break;
    case 16: *value = SM_COUNT; break;
    case 18: *value = 1; break;        /* integrated */
    case 75: *value = SM / 10; break;
    case 76: *value = SM % 10; break;
    case 88: *value = SM >= 110; break; /* reads pageable memory */
    default: return INVALID_VALUE;
    }
    return check(device);
}

static int describe(int status, const char **text, int by_name) {
    *text = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].status == status) *text = by_name ? errors[i].name : errors[i].text;
    return *text ? OK : INVALID_VALUE;
}

int cuGetErrorName(int status, const char **name) { return describe(status, name, 1); }

int cuGetErrorString(int status, const char **text) { return describe(status, text, 0); }
