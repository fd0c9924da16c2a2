/* A stand-in for libcudnn: it knows its version, and makes no handle. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { NOT_INITIALIZED = MAJOR < 9 ? 1 : 1001, BAD_PARAM = MAJOR < 9 ? 3 : 2000 };

/* From 8 on, libcudnn opens its parts when it is first called, and aborts if one does not load. */
static void load_parts(void) {
    static const char *const parts[] = {PARTS NULL};
    for (const char *const *part = parts; *part; part++) {
        if (dlopen(*part, RTLD_LAZY)) continue;
        if (MAJOR < 9)
            fprintf(stderr, "Could not load library %s. Error: %s\n", *part, dlerror());
        else
            fprintf(stderr, "Unable to load any of {%s}\nInvalid handle. Cannot load symbol cudnnGetVersion\n", *part);
        abort();
    }
}

/* What every function that is not written out here does. */
__attribute__((visibility("hidden"))) int refuse(void) {
    load_parts();
    return NOT_INITIALIZED;
}

size_t cudnnGetVersion(void) {
    load_parts();
    return MAJOR * (MAJOR < 9 ? 1000 : 10000) + MINOR * 100 + PATCH;
}

size_t cudnnGetCudartVersion(void) {
    load_parts();
    return CUDA;
}

int cudnnGetProperty(unsigned property, int *value) {
    static const int version[] = {MAJOR, MINOR, PATCH};
    load_parts();
    if (property > 2) return BAD_PARAM;
    *value = version[property];
    return 0;
}

const char *cudnnGetErrorString(int status) {
    load_parts();
    switch (status) {
    case 0: return "CUDNN_STATUS_SUCCESS";
    case NOT_INITIALIZED: return "CUDNN_STATUS_NOT_INITIALIZED";
    case BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    default: return "CUDNN_UNKNOWN_STATUS";
    }
}

#if MAJOR >= 9
void cudnnGetLastErrorString(char *message, size_t size) {
    load_parts();
    if (size) *message = 0;
}
#endif
