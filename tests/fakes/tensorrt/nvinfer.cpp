// The classes of TensorRT MAJOR. README.md lists the variables.

#include <algorithm>
#include <bit>
#include <csignal>
#include <memory>

#include "model.h"
#include "objects.h"

namespace {

constexpr int ERROR = 1, WARNING = 2, FP16 = 0, INT8 = 1, TF32 = MAJOR <= 8 ? 7 : 6;
constexpr int WORKSPACE_POOL = 0, TACTIC_POOL = 4;
constexpr uint32_t CUDNN_TACTICS = 4;

int version() { return setting("EMULATOR_TENSORRT", MAJOR == 7 ? 7103 : MAJOR == 8 ? 8201 : MAJOR == 10 ? 100300 : 110100); }

std::string stamp() { return std::to_string(version()) + ":"; }

bool build_does(const char* what) { return !strcmp(getenv("EMULATOR_TENSORRT_BUILD") ?: "", what); }

struct Dims {
  int32_t rank;
  std::conditional_t<(MAJOR >= 10), int64_t, int32_t> lengths[MAJOR == 7 ? 16 : 8];
};
static_assert(sizeof(Dims) == (MAJOR == 7 ? 68 : MAJOR == 8 ? 36 : 72));

struct Memory : Object {
  std::string bytes;

  explicit Memory(std::string bytes)
      : Object("HostMemory", {METHOD(Memory, data, (), return self.bytes.data()),
                              METHOD(Memory, size, (), return self.bytes.size())}),
        bytes(bytes) {}
};

// A plan is the version, a letter for the arithmetic, the ONNX file and an end mark.
struct Program {
  std::string plan;
  onnx::Model model;
  std::vector<onnx::Tensor> ports;

  explicit Program(const std::string& plan) : plan(plan), model(plan.substr(stamp().size() + 1, plan.size() - stamp().size() - 4)) {
    ports.assign(model.outputs.rbegin(), model.outputs.rend());
    ports.insert(ports.end(), model.inputs.rbegin(), model.inputs.rend());
    for (auto& port : ports)
      if (MAJOR < 10 && port.type == onnx::INT64) port.type = onnx::INT32;
  }

  bool is_input(size_t index) const { return index >= model.outputs.size(); }

  size_t find(const char* name) const {
    return std::find_if(ports.begin(), ports.end(), [&](auto& port) { return port.name == name; }) - ports.begin();
  }

  Dims dims(size_t index) const {
    Dims dims{int32_t(ports.at(index).shape.size()), {}};
    std::copy(ports[index].shape.begin(), ports[index].shape.end(), dims.lengths);
    return dims;
  }

  int type(size_t index) const {
    using namespace onnx;
    return std::map<int, int>{{FLOAT, 0}, {HALF, 1}, {INT8, 2}, {INT32, 3}, {BOOL, 4}, {UINT8, 5}, {INT64, 8}}.at(ports.at(index).type);
  }

  void run(const std::vector<void*>& addresses) const {
    const char arithmetic = plan[stamp().size()];
    onnx::Values values;
    for (size_t at = 0; at < ports.size(); at++)
      if (is_input(at)) (values[ports[at].name] = ports[at]).load(addresses[at]);
    model.run(values, arithmetic == 'h');
    for (size_t at = 0; at < model.outputs.size(); at++) {
      onnx::Tensor output = ports[at];
      for (float value : values.at(output.name).data) output.data.push_back(arithmetic == 'w' ? value + 1 : value);
      output.store(addresses[at]);
    }
  }
};

struct Context : Object {
  std::shared_ptr<Program> program;
  Logger* logger;
  std::vector<void*> addresses;

  Context(Object& engine, std::shared_ptr<Program> program, Logger* logger)
      : Object("ExecutionContext",
               {METHOD(Context, setTensorAddress, (const char* name, void* address),
                       self.addresses.at(self.program->find(name)) = address; return true),
                METHOD(Context, enqueueV3, (Stream* stream), return self.start("enqueueV3", stream)),
                METHOD(Context, enqueueV2, (void** bindings, Stream* stream, void* event),
                       require(!event, "enqueueV2 got an event");
                       std::copy_n(bindings, self.addresses.size(), self.addresses.begin());
                       return self.start("enqueueV2", stream))}),
        program(program), logger(logger), addresses(program->ports.size()) {
    use(engine);
  }

  bool start(const char* call, Stream* stream) {
    std::lock_guard<std::recursive_mutex> guard(driver_lock);
    record(call);
    if (program->plan[stamp().size()] == 'n') return logger->log(ERROR, "a plugin has no cuDNN handle"), false;
    for (size_t at = 0; at < addresses.size(); at++)
      if (uintptr_t(addresses[at]) % 256 || !allocated(addresses[at], program->ports[at].bytes()))
        return logger->log(ERROR, "bad address for " + program->ports[at].name), false;
    return !enqueue(stream, setting("EMULATOR_TENSORRT_MS", 0.2), [program = program, addresses = addresses] { program->run(addresses); });
  }
};

struct Engine : Object {
  std::shared_ptr<Program> program;
  Logger* logger;

  Engine(Object& maker, const std::string& plan, Logger* logger)
      : Object("CudaEngine",
               {METHOD(Engine, serialize, (), return (new Memory(self.program->plan))->handle()),
                METHOD(Engine, getNbBindings, (), return int(self.program->ports.size())),
                METHOD(Engine, getBindingName, (int at), return self.program->ports.at(at).name.c_str()),
                METHOD(Engine, bindingIsInput, (int at), return self.program->is_input(at)),
                METHOD(Engine, getBindingDimensions, (int at), return self.program->dims(at)),
                METHOD(Engine, getBindingDataType, (int at), return self.program->type(at)),
                METHOD(Engine, getNbIOTensors, (), return int(self.program->ports.size())),
                METHOD(Engine, getIOTensorName, (int at), return self.program->ports.at(at).name.c_str()),
                METHOD(Engine, getTensorIOMode, (const char* name), return self.program->is_input(self.program->find(name)) ? 1 : 2),
                METHOD(Engine, getTensorShape, (const char* name), return self.program->dims(self.program->find(name))),
                METHOD(Engine, getTensorDataType, (const char* name), return self.program->type(self.program->find(name))),
                METHOD(Engine, createExecutionContext, (int strategy),
                       require(MAJOR < 10 || strategy == 0, "the context would have no memory");
                       return (new Context(self, self.program, self.logger))->handle())}),
        program(new Program(plan)), logger(logger) {
    use(maker);
  }
};

struct Runtime : Object {
  Logger* logger;

  explicit Runtime(Logger* logger)
      : Object("Runtime", {METHOD(Runtime, deserializeCudaEngine, (const char* data, size_t size, void* factory),
                                  require(MAJOR >= 10 || !factory, "there is a plugin factory");
                                  return self.load(std::string(data, size)))}),
        logger(logger) {}

  void* load(const std::string& plan) {
    record("deserializeCudaEngine");
    if (plan.starts_with(stamp()) && plan.ends_with("END")) return (new Engine(*this, plan, logger))->handle();
    logger->log(ERROR, "Serialization assertion failed. Version tag does not match");
    return nullptr;
  }
};

// Holds the version, then the digest of each plan that was built with it.
struct Timings : Object {
  std::string bytes;

  explicit Timings(std::string bytes)
      : Object("TimingCache", {METHOD(Timings, serialize, (), return (new Memory(self.bytes))->handle())}), bytes(bytes) {}
};

struct Config : Object {
  uint32_t flags = 1 << TF32, tactics = MAJOR <= 8 ? 0b01111 : 0b11000;
  size_t workspace = 0, tactic_memory = 0;
  Timings* timings = nullptr;

  explicit Config(Object& builder)
      : Object("BuilderConfig",
               {METHOD(Config, setFlag, (int flag), record("setFlag", {uint64_t(flag)});
                       require((flag == FP16 || (flag == INT8 && MAJOR > 7)) && MAJOR < 11, "an unknown flag was set"); self.flags |= 1 << flag),
                METHOD(Config, clearFlag, (int flag), record("clearFlag", {uint64_t(flag)});
                       require(flag == TF32, "an unknown flag was cleared"); self.flags &= ~(1 << flag)),
                METHOD(Config, setMaxWorkspaceSize, (size_t size), record("setMaxWorkspaceSize", {size}); self.workspace = size),
                METHOD(Config, setMemoryPoolLimit, (int pool, size_t size),
                       record("setMemoryPoolLimit", {uint64_t(pool), size}); self.limit(pool, size)),
                METHOD(Config, getTacticSources, (), return self.tactics),
                METHOD(Config, setTacticSources, (uint32_t sources), record("setTacticSources", {sources});
                       self.tactics = sources; return MAJOR < 11 || !(sources & 0b111)),
                METHOD(Config, createTimingCache, (const char* data, size_t size), record("createTimingCache", {size});
                       return (new Timings(size ? std::string(data, size) : stamp()))->handle()),
                METHOD(Config, setTimingCache, (void* cache, bool lenient), return self.take(of<Timings>(cache), lenient))}) {
    use(builder);
  }

  void limit(int pool, size_t size) {
    require(pool == WORKSPACE_POOL || pool == TACTIC_POOL, "an unknown pool was limited");
    require(pool == WORKSPACE_POOL || std::has_single_bit(size), "the tactics' pool takes powers of two only");
    (pool == WORKSPACE_POOL ? workspace : tactic_memory) = size;
  }

  bool take(Timings& cache, bool lenient) {
    if (!lenient && !cache.bytes.starts_with(stamp())) return false;
    use(*(timings = &cache));
    return true;
  }
};

struct Network : Object {
  std::string file;

  explicit Network(Object& builder) : Object("NetworkDefinition", {}) { use(builder); }
};

struct Builder : Object {
  Logger* logger;

  explicit Builder(Logger* logger)
      : Object("Builder",
               {METHOD(Builder, createNetworkV2, (uint32_t flags), record("createNetworkV2", {flags});
                       require(flags == (MAJOR <= 8), "the network has the wrong flags"); return (new Network(self))->handle()),
                METHOD(Builder, createBuilderConfig, (), return (new Config(self))->handle()),
                METHOD(Builder, buildSerializedNetwork, (void* network, void* config),
                       const std::string plan = self.build(of<Network>(network), of<Config>(config));
                       return plan.empty() ? nullptr : (new Memory(plan))->handle()),
                METHOD(Builder, buildEngineWithConfig, (void* network, void* config),
                       const std::string plan = self.build(of<Network>(network), of<Config>(config));
                       return plan.empty() ? nullptr : (new Engine(self, plan, self.logger))->handle())}),
        logger(logger) {}

  std::string build(Network& network, Config& config) {
    record("build");
    require(network.users, "the parser, which owns the weights, was freed before the build");
    require(config.workspace, "no workspace was set");
    require(MAJOR < 10 || config.tactic_memory, "the search for tactics could take three quarters of all memory");
    const bool quantised = network.file.find("QuantizeLinear") != std::string::npos;
    require(MAJOR >= 11 || quantised == bool(config.flags & 1 << INT8), "the INT8 flag and Q/DQ nodes do not come together");
    if (build_does("abort")) abort();
    if (build_does("kill")) raise(SIGKILL);
    while (build_does("hang")) pause();
    if (build_does("out-of-memory")) return logger->log(ERROR, "Cuda Runtime (out of memory)"), "";
    static const size_t first_pool = config.tactic_memory;
    if (build_does("needs-pool") && config.tactic_memory <= first_pool)
      return logger->log(ERROR, "Could not find any implementation for node"), "";
    const bool cudnn = config.tactics & CUDNN_TACTICS, no_handle = build_does("plugin") && !cudnn;
    if (build_does("fail") || (build_does("needs-libraries") && !(cudnn && version() < 8600)) || (no_handle && MAJOR >= 10))
      return logger->log(ERROR, "Could not find any implementation for node"), "";
    const char arithmetic = no_handle ? 'n' : build_does("wrong") ? 'w' : config.flags & 1 << FP16 ? 'h' : 'f';
    const std::string plan = stamp() + arithmetic + network.file + "END";
    const std::string timed = std::to_string(digest(plan)) + ";";
    if (config.timings && config.timings->bytes.find(timed) == timed.npos) config.timings->bytes += timed;
    return plan;
  }
};

struct Refusal : Object {
  int node;
  std::string text;

  Refusal(int node, std::string text)
      : Object("ParserError", {METHOD(Refusal, desc, (), return self.text.c_str()), METHOD(Refusal, node, (), return self.node)}),
        node(node), text(text) {}
};

struct Parser : Object {
  Network& network;
  Logger* logger;
  std::vector<std::unique_ptr<Refusal>> refusals;

  Parser(Network& network, Logger* logger)
      : Object("Parser", {METHOD(Parser, parse, (const char* data, size_t size, const char* path),
                                 require(!path, "the model has a path"); return self.read(std::string(data, size))),
                          METHOD(Parser, getNbErrors, (), return int(self.refusals.size())),
                          METHOD(Parser, getError, (int at), return self.refusals.at(at)->handle())}),
        network(network), logger(logger) {
    use(network);
  }

  bool read(const std::string& file) {
    record("parse");
    logger->log(WARNING, "INT64 weights are cast down");
    const onnx::Model model(network.file = file);
    if (model.outputs.empty()) refusals.emplace_back(new Refusal(-1, "Failed to parse the ONNX model"));
    for (size_t at = 0; at < model.nodes.size(); at++)
      if (!model.can_run(model.nodes[at]))
        refusals.emplace_back(new Refusal(at, "No importer registered for op: " + model.nodes[at].op));
    return refusals.empty();
  }
};

}  // namespace

void* make_parser(void* network, void* logger, int asked) {
  require(asked == 100, "the parser's version is 100");
  return (new Parser(Object::of<Network>(network), static_cast<Logger*>(logger)))->handle();
}

extern "C" {

int getInferLibVersion() { return version(); }

void* createInferBuilder_INTERNAL(void* logger, int asked) {
  require(asked == version(), "the builder was asked for another version");
  return (new Builder(static_cast<Logger*>(logger)))->handle();
}

void* createInferRuntime_INTERNAL(void* logger, int asked) {
  require(asked == version(), "the runtime was asked for another version");
  return (new Runtime(static_cast<Logger*>(logger)))->handle();
}
}
