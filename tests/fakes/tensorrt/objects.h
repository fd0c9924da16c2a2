// C++ objects laid out as TensorRT MAJOR lays them out.
#pragma once

#include <map>
#include <vector>

#include "../emulator/common.h"

namespace {

// Written by testkit from the table of slots: `{"Class.method", slot},` for this major.
const std::map<std::string, int> SLOTS = {
#include "slots.inc"
};

void require(bool holds, const std::string& fault) {
  if (holds) return;
  fprintf(stderr, "stand-in TensorRT %d: %s\n", MAJOR, fault.c_str());
  abort();
}

void record(std::string line, std::initializer_list<uint64_t> arguments = {}) {
  const char* path = getenv("EMULATOR_TENSORRT_CALLS");
  FILE* file = path ? fopen(path, "a") : nullptr;
  if (!file) return;
  for (uint64_t argument : arguments) line += " " + std::to_string(argument);
  fprintf(file, "%s\n", line.c_str());
  fclose(file);
}

struct Logger {
  struct Info {
    const char* kind;
    int32_t major, minor;
  };
  void** vtable;

  void log(int severity, const std::string& message) {
    if (MAJOR >= 11) {
      const Info info = reinterpret_cast<Info (*)(Logger*)>(vtable[1])(this);
      require(!strcmp(info.kind, "ILogger") && info.major == 1 && info.minor == 0, "this is no ILogger");
      require(reinterpret_cast<int (*)(Logger*)>(vtable[0])(this) == 0, "the logger's language is not C++");
    }
    reinterpret_cast<void (*)(Logger*, int, const char*)>(vtable[SLOTS.at("Logger.log")])(this, severity, message.c_str());
  }
};

struct Object;

// What a caller holds. From 8 on, a core class's methods belong to a second one, its `mImpl`.
template <class T = Object>
struct Face {
  void** vtable;
  void* impl;
  T* object;
};

using Methods = std::map<std::string, void*>;

// A method's body sees its object as `self`.
#define METHOD(Class, name, parameters, ...)                              \
  {                                                                       \
    #name, reinterpret_cast<void*>(+[](Face<Class>* face UNPACK parameters) { \
      [[maybe_unused]] Class& self = *face->object;                       \
      __VA_ARGS__;                                                        \
    })                                                                    \
  }
#define UNPACK(...) __VA_OPT__(, ) __VA_ARGS__

struct Object {
  Object(const std::string& kind, Methods methods) : kind(kind) {
    const bool parser = kind == "Parser", direct = MAJOR < 8 || parser || kind == "ParserError";
    for (auto& table : tables)
      for (void*& slot : table) slot = reinterpret_cast<void*>(+[] { require(false, "a call through an unknown slot"); });
    outer = {tables[0], direct ? nullptr : &inner, this};
    inner = {tables[1], nullptr, this};

    void* const free = reinterpret_cast<void*>(+[](Face<>* face) { delete face->object; });
    if (const auto slot = SLOTS.find(kind + ".destroy"); slot != SLOTS.end()) tables[0][slot->second] = free;
    // The deleting destructors, which the table of slots does not list.
    if (!direct) tables[0][1] = free;
    if (parser && MAJOR >= 8) tables[0][MAJOR == 8 ? 10 : MAJOR == 10 ? 9 : 7] = free;
    for (const auto& [name, function] : methods)
      if (const auto slot = SLOTS.find(kind + "." + name); slot != SLOTS.end()) tables[!direct][slot->second] = function;
    record("new " + kind);
  }

  virtual ~Object() {
    require(!users, "a " + kind + " was freed while in use");
    for (Object* other : used) other->users--;
    record("free " + kind);
  }

  // Notes that `other` must outlive this.
  void use(Object& other) { used.push_back(&other), other.users++; }

  void* handle() { return &outer; }

  // The object behind a handle that came as an argument.
  template <class T>
  static T& of(void* handle) {
    Object* const object = static_cast<Face<>*>(handle)->object;
    require(handle == object->handle() && dynamic_cast<T*>(object), "an argument is the wrong object");
    return static_cast<T&>(*object);
  }

  int users = 0;

 private:
  std::string kind;
  Face<> outer, inner;
  void* tables[2][128];
  std::vector<Object*> used;
};

}  // namespace
