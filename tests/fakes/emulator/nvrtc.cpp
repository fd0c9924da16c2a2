// A stand-in NVRTC. It compiles a kernel with g++ into the folder KERNELS, by content, and its
// "code" only names that file. SOURCES is the folder of this file.
#include <spawn.h>
#include <sys/wait.h>
#include <fcntl.h>

#include <fstream>
#include <sstream>

#include "common.h"

namespace {

constexpr int INVALID_OPTION = 5, COMPILATION = 6;

struct Program { std::string source, log, image; };

int cuda() { return setting("EMULATOR_CUDA", 12060); }

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool has_tensor_cores(const std::string& kernel) {
  return kernel.find("int STAGES") != kernel.npos || kernel.find("int RING") != kernel.npos || kernel.find("int CHAINS") != kernel.npos;
}

bool build(const std::string& text, const std::string& library, std::string& log) {
  const std::string stem = library + "-" + std::to_string(gettid()), source = stem + ".cpp", output = stem + ".log";
  std::ofstream(source) << text;
  // Optimising costs more than it saves, except where a thread does a convolution's arithmetic itself.
  const bool heavy = text.find("int WEIGHT_PITCH") != text.npos && !has_tensor_cores(text);
  const char* command[] = {COMPILER, heavy ? "-O1" : "-O0", "-std=c++14", "-w", "-pipe", "-mf16c", "-fPIC", "-shared", "-nostdlib",
                           "-fvisibility=hidden", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-strict-aliasing",
                           "-fno-use-linker-plugin", "-s", "-I", SOURCES, source.c_str(), "-o", stem.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 2, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
  // The program under test may have been given any environment.
  const char* environment[] = {"PATH=" TOOL_PATH, nullptr};
  pid_t child;
  int status = -1;
  if (!posix_spawn(&child, COMPILER, &actions, nullptr, (char**)command, (char**)environment)) waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  log = contents(output);
  unlink(source.c_str()), unlink(output.c_str());
  return status == 0 && rename(stem.c_str(), library.c_str()) == 0;
}

int size_of(const std::string& text, size_t* size) { return *size = text.size() + 1, 0; }
int copy_of(const std::string& text, char* to) { return memcpy(to, text.c_str(), text.size() + 1), 0; }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { FAULTS; return *major = cuda() / 1000, *minor = cuda() % 1000 / 10, 0; }

const char* nvrtcGetErrorString(int status) {
  return status == INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION" : status == COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR unknown";
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  FAULTS;
  std::string text = source;
  if (const char* plant = getenv("EMULATOR_MISCOMPILE")) {
    const std::string rule = plant, from = rule.substr(0, rule.find("=>")), to = rule.substr(from.size() + 2);
    for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) text.replace(at, from.size(), to);
  }
  return *program = new Program{text, "", ""}, 0;
}

int nvrtcCompileProgram(Program* program, int count, const char** options) {
  FAULTS;
  int sm = 0;
  for (int i = 0; i < count; i++) {
    if (!sscanf(options[i], "--gpu-architecture=compute_%d", &sm) && cuda() >= 11010) sscanf(options[i], "--gpu-architecture=sm_%d", &sm);
  }
  if (!sm || (sm >= 80 && cuda() < 11000)) return INVALID_OPTION;
  static const std::string shim = contents(SOURCES "/shim.h") + contents(SOURCES "/machine.h") + contents(SOURCES "/released.h");
  // Only tensor cores make a difference, so most kernels serve every GPU.
  const int level = !has_tensor_cores(program->source) ? 53 : sm >= 80 ? 80 : sm;
  const bool is_of_a_release = program->source.find("half_to_float") == std::string::npos;
  const std::string includes = std::string("\n#include \"shim.h\"\n") + (is_of_a_release ? "#include \"released.h\"\n" : "");
  const std::string text = "#define EMULATED_SM " + std::to_string(level) + includes + program->source + "\nENTRY_POINT\n";
  const std::string library = KERNELS "/" + std::to_string(digest(shim + text)) + ".so";
  if (access(library.c_str(), R_OK) && !build(text, library, program->log)) return COMPILATION;
  program->image = "emulated sm_" + std::to_string(sm) + " " + library;
  return 0;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return size_of(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* to) { return copy_of(program->log, to); }
int nvrtcGetPTXSize(Program* program, size_t* size) { FAULTS; return size_of(program->image, size); }
int nvrtcGetPTX(Program* program, char* to) { FAULTS; return copy_of(program->image, to); }
int nvrtcGetCUBINSize(Program* program, size_t* size) { FAULTS; return size_of(program->image, size); }
int nvrtcGetCUBIN(Program* program, char* to) { FAULTS; return copy_of(program->image, to); }
int nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, 0; }

}  // extern "C"
