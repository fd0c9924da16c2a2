/* A stand-in for libnvonnxparser: it makes no parser. */
#include <stddef.h>

int getNvOnnxParserVersion(void) { return 100; }

void *createNvOnnxParser_INTERNAL(void *network, void *logger, int version) { return NULL; }
