// A tiny ONNX reader and interpreter.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace onnx {

enum Type { FLOAT = 1, UINT8 = 2, INT8 = 3, INT32 = 6, INT64 = 7, BOOL = 9, HALF = 10 };

struct Tensor {
  std::string name;
  int type = FLOAT;
  std::vector<int64_t> shape;
  std::vector<float> data;

  size_t elements() const;
  size_t bytes() const;
  void load(const void* from);
  void store(void* to) const;
};

using Values = std::map<std::string, Tensor>;

struct Node {
  std::string op, output;
  std::vector<std::string> inputs;
  std::map<std::string, std::vector<int64_t>> attributes;
};

struct Model {
  std::vector<Tensor> inputs, outputs;
  std::vector<Node> nodes;
  Values constants;

  explicit Model(const std::string& file);
  bool can_run(const Node& node) const;
  // Adds every node's result to `values`, which holds the inputs.
  void run(Values& values, bool half) const;
};

}  // namespace onnx
