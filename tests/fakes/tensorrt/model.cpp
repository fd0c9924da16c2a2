#include "model.h"

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string_view>

namespace onnx {
namespace {

using Bytes = std::string_view;

uint64_t varint(Bytes& rest) {
  uint64_t value = 0;
  for (int shift = 0; !rest.empty() && shift < 64; shift += 7) {
    const uint8_t byte = rest[0];
    rest.remove_prefix(1);
    value |= uint64_t(byte & 127) << shift;
    if (byte < 128) break;
  }
  return value;
}

// The encoded value of each field with this number.
std::vector<Bytes> fields(Bytes rest, uint64_t number) {
  std::vector<Bytes> found;
  while (!rest.empty()) {
    const uint64_t tag = varint(rest), wire = tag & 7;
    size_t size = wire == 2 ? varint(rest) : wire == 1 ? 8 : 4;
    if (Bytes after = rest; wire == 0) varint(after), size = rest.size() - after.size();
    if (size > rest.size()) break;
    if (tag >> 3 == number) found.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return found;
}

Bytes field(Bytes message, uint64_t number) {
  const auto found = fields(message, number);
  return found.empty() ? Bytes() : found[0];
}

// Packed or not.
std::vector<int64_t> integers(Bytes message, uint64_t number) {
  std::vector<int64_t> found;
  for (Bytes rest : fields(message, number))
    while (!rest.empty()) found.push_back(varint(rest));
  return found;
}

int64_t integer(Bytes message, uint64_t number) {
  Bytes value = field(message, number);
  return varint(value);
}

Tensor port(Bytes info) {
  const Bytes type = field(field(info, 2), 1);
  Tensor port{std::string(field(info, 1)), int(integer(type, 1)), {}, {}};
  for (Bytes axis : fields(field(type, 2), 1)) port.shape.push_back(integer(axis, 1));
  return port;
}

Tensor constant(Bytes message) {
  Tensor tensor{std::string(field(message, 8)), int(integer(message, 2)), integers(message, 1), {}};
  const Bytes data = field(message, 9).empty() ? field(message, 4) : field(message, 9);
  if (data.size() == tensor.bytes()) tensor.load(data.data());
  return tensor;
}

Node node(Bytes message) {
  Node node{std::string(field(message, 4)), std::string(field(message, 2)), {}, {}};
  for (Bytes input : fields(message, 1)) node.inputs.emplace_back(input);
  for (Bytes attribute : fields(message, 5))
    node.attributes[std::string(field(attribute, 1))] = integers(attribute, field(attribute, 3).empty() ? 8 : 3);
  return node;
}

// Calls `use` with a zero of the C type that stores `type`.
template <class Use>
void with_storage(int type, Use use) {
  switch (type) {
    case UINT8: case BOOL: return use(uint8_t());
    case INT8: return use(int8_t());
    case HALF: return use(uint16_t());
    case INT32: return use(int32_t());
    case INT64: return use(int64_t());
    default: return use(float());
  }
}

// Where element `at` of a result of `shape` is in `operand`, which is broadcast to it.
size_t source(size_t at, const std::vector<int64_t>& shape, const Tensor& operand) {
  size_t found = 0, step = 1;
  for (size_t back = 1; back <= operand.shape.size(); back++) {
    const size_t whole = shape[shape.size() - back], own = operand.shape[operand.shape.size() - back];
    found += at % whole % own * step;
    at /= whole, step *= own;
  }
  return found;
}

Tensor arithmetic(const std::string& op, const Tensor& a, const Tensor& b) {
  Tensor y{"", a.type, std::vector<int64_t>(std::max(a.shape.size(), b.shape.size()), 1), {}};
  for (const Tensor* operand : {&a, &b})
    std::transform(operand->shape.rbegin(), operand->shape.rend(), y.shape.rbegin(), y.shape.rbegin(),
                   [](int64_t own, int64_t other) { return std::max(own, other); });
  for (size_t at = 0; at < y.elements(); at++) {
    const float p = a.data.at(source(at, y.shape, a)), q = b.data.at(source(at, y.shape, b));
    y.data.push_back(op == "Add" ? p + q : op == "Sub" ? p - q : op == "Mul" ? p * q : p / q);
  }
  return y;
}

// With a zero point of 0, and scales along the first axis.
Tensor rescale(Tensor x, const Tensor& scales, bool quantise) {
  for (size_t at = 0; at < x.data.size(); at++) {
    const float scale = scales.data.at(at * scales.data.size() / x.data.size());
    x.data[at] = quantise ? std::clamp(std::nearbyint(x.data[at] / scale), -128.0f, 127.0f) : x.data[at] * scale;
  }
  x.type = quantise ? INT8 : scales.type;
  return x;
}

Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor* bias) {
  const size_t depth = x.shape[1], area = x.shape[2] * x.shape[3], filters = weights.shape[0];
  Tensor y{"", x.type, {x.shape[0], weights.shape[0], x.shape[2], x.shape[3]}, {}};
  for (size_t at = 0; at < y.elements(); at++) {
    const size_t filter = at / area % filters, first = at / area / filters * depth * area + at % area;
    float sum = bias ? bias->data.at(filter) : 0;
    for (size_t k = 0; k < depth; k++) sum += x.data.at(first + k * area) * weights.data.at(filter * depth + k);
    y.data.push_back(sum);
  }
  return y;
}

}  // namespace

size_t Tensor::elements() const {
  size_t count = 1;
  for (int64_t length : shape) count *= length;
  return count;
}

size_t Tensor::bytes() const {
  size_t size = 0;
  with_storage(type, [&](auto zero) { size = sizeof zero; });
  return size * elements();
}

void Tensor::load(const void* from) {
  data.resize(elements());
  with_storage(type, [&](auto value) {
    for (size_t at = 0; at < data.size(); at++) {
      memcpy(&value, static_cast<const char*>(from) + at * sizeof value, sizeof value);
      data[at] = type == HALF ? _cvtsh_ss(value) : float(value);
    }
  });
}

void Tensor::store(void* to) const {
  with_storage(type, [&](auto zero) {
    using Stored = decltype(zero);
    for (size_t at = 0; at < elements(); at++)
      static_cast<Stored*>(to)[at] = type == HALF ? Stored(_cvtss_sh(data.at(at), 0)) : Stored(data.at(at));
  });
}

Model::Model(const std::string& file) {
  const Bytes graph = field(file, 7);
  for (Bytes message : fields(graph, 1)) nodes.push_back(node(message));
  for (Bytes message : fields(graph, 5)) constants[std::string(field(message, 8))] = constant(message);
  for (Bytes message : fields(graph, 11))
    if (!constants.count(port(message).name)) inputs.push_back(port(message));
  for (Bytes message : fields(graph, 12)) outputs.push_back(port(message));
}

bool Model::can_run(const Node& node) const {
  for (const char* op : {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Relu", "QuantizeLinear", "DequantizeLinear"})
    if (node.op == op) return true;
  std::string weights = node.op == "Conv" ? node.inputs.at(1) : "";
  for (auto before = nodes.rbegin(); before != nodes.rend(); before++)
    if (before->output == weights && before->op.ends_with("Linear")) weights = before->inputs.at(0);
  if (!constants.count(weights)) return false;
  for (const auto& [name, values] : node.attributes)
    for (int64_t value : values)
      if (value != (name != "pads")) return false;
  const auto& shape = constants.at(weights).shape;
  return shape.size() == 4 && shape[2] * shape[3] == 1;
}

void Model::run(Values& values, bool half) const {
  values.insert(constants.begin(), constants.end());
  for (const Node& node : nodes) {
    const auto in = [&](size_t index) -> const Tensor& { return values.at(node.inputs.at(index)); };
    Tensor y = node.op == "Conv"         ? convolve(in(0), in(1), node.inputs.size() > 2 ? &in(2) : nullptr)
               : node.inputs.size() == 3 ? rescale(in(0), in(1), node.op == "QuantizeLinear")
               : node.inputs.size() == 2 ? arithmetic(node.op, in(0), in(1))
                                         : in(0);
    if (node.op == "Cast") y.type = node.attributes.at("to").at(0);
    for (float& value : y.data) {
      if (node.op == "Relu" && value < 0) value = 0;
      if (y.type == HALF || (half && y.type == FLOAT)) value = _cvtsh_ss(_cvtss_sh(value, 0));
      else if (y.type == BOOL) value = value != 0;
      else if (y.type != FLOAT) value = std::trunc(value);
    }
    values[node.output] = std::move(y);
  }
}

}  // namespace onnx
