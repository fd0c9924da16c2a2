// The entry points of libnvonnxparser and libnvinfer_plugin.

void* make_parser(void* network, void* logger, int version);

extern "C" {

void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) { return make_parser(network, logger, version); }

bool initLibNvInferPlugins(void* logger, const char* space) { return logger && space; }
}
