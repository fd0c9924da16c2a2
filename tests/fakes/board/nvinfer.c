/* A stand-in for libnvinfer: it knows its version, and makes no builder or runtime. */
#include <stddef.h>

int getInferLibVersion(void) { return MAJOR * (MAJOR < 10 ? 1000 : 10000) + MINOR * 100 + PATCH; }

#if MAJOR >= 10
int getInferLibMajorVersion(void) { return MAJOR; }
int getInferLibMinorVersion(void) { return MINOR; }
int getInferLibPatchVersion(void) { return PATCH; }
int getInferLibBuildVersion(void) { return BUILD; }
#endif

void *createInferBuilder_INTERNAL(void *logger, int version) { return NULL; }

void *createInferRuntime_INTERNAL(void *logger, int version) { return NULL; }
