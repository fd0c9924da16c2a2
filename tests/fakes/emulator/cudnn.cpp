// A stand-in cuDNN: plain convolutions, with the refusals and status numbers of the version it claims.
#include <vector>

#include "common.h"
#include "machine.h"

namespace {

enum { IMPLICIT_GEMM, IMPLICIT_PRECOMP_GEMM, GEMM, DIRECT, FFT, FFT_TILING, WINOGRAD, WINOGRAD_NONFUSED };
enum { FLOAT = 0, HALF = 2, RELU = 1, IDENTITY = 5, FMA_MATH = 3 };

int number() { return setting("EMULATOR_CUDNN", 90300); }
int by_version(int old, int new_) { return number() >= 90000 ? new_ : old; }
#define BAD_PARAM by_version(3, 2000)
#define NOT_SUPPORTED by_version(9, 3000)
#define EXECUTION_FAILED by_version(8, 5000)

struct Handle { Stream* stream; };
struct Activation { int mode; };
struct Convolution { int pads[2], strides[2], dilations[2], sums, groups = 1; };

// Filters are described this way too.
struct Tensor {
  int type, n, c, h, w;
  long sn, sc, sh, sw;

  long at(int i, int j, int y, int x) const { return i * sn + j * sc + y * sh + x * sw; }
  size_t elements() const { return size_t(n) * c * h * w; }
  size_t span() const { return at(n - 1, c - 1, h - 1, w - 1) + 1; }
  size_t bytes() const { return span() * (type == HALF ? 2 : 4); }
  bool planar() const { return sw == 1 && sh == w && sc == long(h) * w; }
  float get(const void* data, long at) const { return type == HALF ? half_to_float(((const unsigned short*)data)[at]) : ((const float*)data)[at]; }

  std::vector<float> channels_last(const void* data) const {
    std::vector<float> all;
    for (size_t i = 0; i < elements(); i++) all.push_back(get(data, at(i / c / w / h, i % c, i / c / w % h, i / c % w)));
    return all;
  }
};

struct Problem {
  Tensor x, w;
  Convolution conv;
  Tensor y;
  int algorithm;

  int refusal() const {
    const auto length = [&](int axis, int input, int taps) {
      return (input + 2 * conv.pads[axis] - (taps - 1) * conv.dilations[axis] - 1) / conv.strides[axis] + 1;
    };
    const bool shapes = y.n == x.n && y.c == w.n && x.c == w.c * conv.groups && y.c % conv.groups == 0 &&
                        y.h == length(0, x.h, w.h) && y.w == length(1, x.w, w.w);
    if (!shapes || x.type != w.type || x.type != y.type || (conv.sums == HALF && x.type != HALF)) return BAD_PARAM;
    if (algorithm <= IMPLICIT_PRECOMP_GEMM) return algorithm == IMPLICIT_GEMM && conv.sums == HALF ? NOT_SUPPORTED : 0;
    if (!x.planar() || !y.planar() || x.span() != x.elements() || y.span() != y.elements()) return NOT_SUPPORTED;
    if (conv.sums == HALF && algorithm != WINOGRAD_NONFUSED) return NOT_SUPPORTED;
    const bool plain = conv.strides[0] * conv.strides[1] * conv.dilations[0] * conv.dilations[1] == 1;
    switch (algorithm) {
      case GEMM: return 0;
      case FFT:
      case FFT_TILING: return plain && conv.pads[0] < w.h && conv.pads[1] < w.w ? 0 : NOT_SUPPORTED;
      case WINOGRAD: return plain && w.h == 3 && w.w == 3 ? 0 : NOT_SUPPORTED;
      case WINOGRAD_NONFUSED: return plain && w.h == w.w && (w.h == 3 || w.h == 5) ? 0 : NOT_SUPPORTED;
      default: return NOT_SUPPORTED;
    }
  }

  size_t workspace() const { return algorithm == IMPLICIT_GEMM ? 0 : algorithm * w.bytes() + y.elements(); }
};

struct Call {
  Problem problem;
  float alpha;
  const void *input, *weights;
  void* workspace;
  size_t room;
  void* output;
  // What is added, times `beta`: the residual, or the old output.
  float beta;
  Tensor z;
  const void* residual;
  Tensor b = {};
  const void* bias = nullptr;
  bool relu = false;

  bool wrong() const { return problem.algorithm == setting("EMULATOR_CUDNN_WRONG", -1); }

  void run() const {
    const auto& [x, w, conv, y, algorithm] = problem;
    const bool live = allocated(input, x.bytes()) && allocated(weights, w.bytes()) && allocated(output, y.bytes()) &&
                      allocated(residual, z.bytes()) && (!bias || allocated(bias, b.bytes())) && (!room || allocated(workspace, room));
    if (!live) return fault(700, "cuDNN was given memory outside any allocation");
    if (room) memset(workspace, 0xff, room);
    const std::vector<float> xs = x.channels_last(input), ws = w.channels_last(weights);
    const float error = wrong();
    for (size_t i = 0; i < y.elements(); i++) {
      const int k = i % y.c, column = i / y.c % y.w, row = i / y.c / y.w % y.h, n = i / y.c / y.w / y.h;
      float sum = 0;
      for (int r = 0; r < w.h; r++) {
        for (int s = 0; s < w.w; s++) {
          const int from_row = row * conv.strides[0] - conv.pads[0] + r * conv.dilations[0];
          const int from_column = column * conv.strides[1] - conv.pads[1] + s * conv.dilations[1];
          if (from_row < 0 || from_row >= x.h || from_column < 0 || from_column >= x.w) continue;
          const float* pixel = &xs[((size_t(n) * x.h + from_row) * x.w + from_column) * x.c + k / (y.c / conv.groups) * w.c];
          const float* tap = &ws[((size_t(k) * w.h + r) * w.w + s) * w.c];
#pragma omp simd reduction(+ : sum)
          for (int c = 0; c < w.c; c++) sum += pixel[c] * tap[c];
        }
      }
      sum = alpha * sum + error + (beta ? beta * z.get(residual, z.at(n, k, row, column)) : 0) + (bias ? b.get(bias, k * b.sc) : 0);
      if (relu && sum < 0) sum = 0;
      if (y.type == HALF) ((unsigned short*)output)[y.at(n, k, row, column)] = float_to_half(sum);
      else ((float*)output)[y.at(n, k, row, column)] = sum;
    }
  }

  int queue(Handle* handle) const {
    if (int status = problem.refusal()) return status;
    if (!input || !weights || !output || !residual || input == output || room < problem.workspace()) return BAD_PARAM;
    if (((uintptr_t)input | (uintptr_t)weights | (uintptr_t)output | (uintptr_t)residual) % 16) return NOT_SUPPORTED;
    // A wrong algorithm is the fastest, so that only checking it keeps it out of a plan.
    const double share = wrong() ? 0.1 : 1 + (problem.algorithm + problem.w.elements()) % 7 * 0.01;
    const double ms = share * setting("EMULATOR_CUDNN_MS", 0.3);
    return enqueue(handle->stream, ms, [call = *this] { call.run(); }) ? EXECUTION_FAILED : 0;
  }
};

template <typename T> int create(T** made) { return count("cudnn", 1), *made = new T(), 0; }
template <typename T> int destroy(T* made) { return count("cudnn", -1), delete made, 0; }

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return injected(__func__) ?: number(); }

const char* cudnnGetErrorString(int status) {
  if (status == BAD_PARAM) return "CUDNN_STATUS_BAD_PARAM";
  if (status == NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  if (status == EXECUTION_FAILED) return "CUDNN_STATUS_EXECUTION_FAILED";
  if (status == by_version(1, 1001)) return "CUDNN_STATUS_NOT_INITIALIZED";
  if (status == by_version(2, 4004)) return number() >= 90000 ? "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED" : "CUDNN_STATUS_ALLOC_FAILED";
  return status == by_version(4, 4000) ? "CUDNN_STATUS_INTERNAL_ERROR" : "CUDNN_UNKNOWN_STATUS";
}

int cudnnCreate(Handle** handle) {
  LOCKED;
  return refuse_in_capture() ? by_version(4, 4000) : (count("handles", 1), *handle = new Handle(), 0);
}
int cudnnSetStream(Handle* handle, Stream* stream) { LOCKED; return handle->stream = stream, 0; }
int cudnnCreateTensorDescriptor(Tensor** made) { LOCKED; return create(made); }
int cudnnDestroyTensorDescriptor(Tensor* made) { LOCKED; return destroy(made); }
int cudnnCreateFilterDescriptor(Tensor** made) { LOCKED; return create(made); }
int cudnnDestroyFilterDescriptor(Tensor* made) { LOCKED; return destroy(made); }
int cudnnCreateConvolutionDescriptor(Convolution** made) { LOCKED; return create(made); }
int cudnnDestroyConvolutionDescriptor(Convolution* made) { LOCKED; return destroy(made); }
int cudnnCreateActivationDescriptor(Activation** made) { LOCKED; return create(made); }
int cudnnDestroyActivationDescriptor(Activation* made) { LOCKED; return destroy(made); }
int cudnnSetActivationDescriptor(Activation* activation, int mode, int, double) { LOCKED; return activation->mode = mode, 0; }
int cudnnSetConvolutionGroupCount(Convolution* conv, int groups) { LOCKED; return conv->groups = groups, groups > 0 ? 0 : BAD_PARAM; }
int cudnnSetConvolutionMathType(Convolution*, int math) { LOCKED; return math > FMA_MATH - (number() < 8000) ? BAD_PARAM : 0; }

int cudnnSetTensor4dDescriptorEx(Tensor* tensor, int type, int n, int c, int h, int w, int sn, int sc, int sh, int sw) {
  LOCKED;
  for (int value : {n, c, h, w, sn, sc, sh, sw}) {
    if (value <= 0) return BAD_PARAM;
  }
  return *tensor = {type, n, c, h, w, sn, sc, sh, sw}, type == FLOAT || type == HALF ? 0 : BAD_PARAM;
}

int cudnnSetFilter4dDescriptor(Tensor* filter, int type, int last, int k, int c, int h, int w) {
  LOCKED;
  if (k <= 0 || c <= 0 || h <= 0 || w <= 0) return BAD_PARAM;
  return *filter = last ? Tensor{type, k, c, h, w, c * h * w, 1, w * c, c} : Tensor{type, k, c, h, w, c * h * w, h * w, w, 1}, 0;
}

int cudnnSetConvolution2dDescriptor(Convolution* conv, int top, int left, int sh, int sw, int dh, int dw, int mode, int sums) {
  LOCKED;
  if (top < 0 || left < 0 || sh <= 0 || sw <= 0 || dh <= 0 || dw <= 0) return BAD_PARAM;
  // Mode 0 would mirror the filter.
  return *conv = {{top, left}, {sh, sw}, {dh, dw}, sums, conv->groups}, mode == 1 ? 0 : NOT_SUPPORTED;
}

int cudnnGetConvolutionForwardWorkspaceSize(Handle*, Tensor* x, Tensor* w, Convolution* conv, Tensor* y, int algorithm, size_t* bytes) {
  LOCKED;
  const Problem problem = {*x, *w, *conv, *y, algorithm};
  return problem.refusal() ?: (*bytes = problem.workspace(), 0);
}

int cudnnConvolutionForward(Handle* handle, const float* alpha, Tensor* x, void* input, Tensor* w, void* weights, Convolution* conv,
                            int algorithm, void* workspace, size_t room, const float* beta, Tensor* y, void* output) {
  LOCKED;
  return Call{{*x, *w, *conv, *y, algorithm}, *alpha, input, weights, workspace, room, output, *beta, *y, output}.queue(handle);
}

int cudnnConvolutionBiasActivationForward(Handle* handle, const float* alpha, Tensor* x, void* input, Tensor* w, void* weights,
                                          Convolution* conv, int algorithm, void* workspace, size_t room, const float* beta,
                                          Tensor* z, void* residual, Tensor* b, void* bias, Activation* activation, Tensor* y, void* output) {
  LOCKED;
  const bool relu = activation->mode == RELU;
  if (!bias || b->c != y->c || b->elements() != size_t(y->c) || b->type != y->type || z->elements() != y->elements()) return BAD_PARAM;
  if (!relu && (activation->mode != IDENTITY || algorithm != IMPLICIT_PRECOMP_GEMM)) return NOT_SUPPORTED;
  return Call{{*x, *w, *conv, *y, algorithm}, *alpha, input, weights, workspace, room, output, *beta, *z, residual, *b, bias, relu}.queue(handle);
}

}  // extern "C"
