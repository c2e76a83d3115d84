// A stand-in for the two-dimensional convolutions of cuDNN's legacy API. Its advice on algorithms
// is as unhelpful as the contract allows: a caller that takes the first entry on trust goes wrong.
#include <cudnn.h>

#include <array>
#include <atomic>
#include <limits>
#include <random>

#include "tests/emulated/cudnn_common.h"
#include "tests/emulated/products.h"
#include "tests/emulated/streams.h"

using namespace weft::emulated;

struct cudnnTensorStruct {
  cudnnTensorFormat_t format;
  cudnnDataType_t type;
  Index n, c, h, w;

  Index count() const { return n * c * h * w; }
  /// `pixel` is row * w + column.
  Index at(Index image, Index channel, Index pixel) const {
    return image * c * h * w +
           (format == CUDNN_TENSOR_NHWC ? pixel * c + channel : channel * h * w + pixel);
  }
};

/// Laid out like a tensor with one image for each output channel.
struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  struct Axis {
    Index padding, stride, dilation;

    Index span(Index taps) const { return (taps - 1) * dilation + 1; }
    Index outputs(Index inputs, Index taps) const {
      const Index room = inputs + 2 * padding - span(taps);
      return room < 0 ? 0 : room / stride + 1;
    }
    Index input(Index output, Index tap) const {
      return output * stride - padding + tap * dilation;
    }
  };
  Axis vertical, horizontal;
  cudnnConvolutionMode_t mode;
  cudnnDataType_t compute;
  cudnnMathType_t math;
  Index groups = 1;
};

namespace {

auto& opened(auto* descriptor) {
  require(descriptor != nullptr, "a descriptor must not be null");
  return *descriptor;
}

cudnnStatus_t describe(cudnnTensorStruct* descriptor, const cudnnTensorStruct& tensor) {
  const auto [format, type, n, c, h, w] = tensor;
  require(n > 0 && c > 0 && h > 0 && w > 0, "sizes must be positive");
  require(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC,
          "only NCHW and NHWC are emulated");
  require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE || type == CUDNN_DATA_BFLOAT16,
          "only f32, f64 and bf16 are emulated");
  if (n * c > std::numeric_limits<int>::max() / (h * w)) return unsupported("too many elements");
  opened(descriptor) = tensor;
  return CUDNN_STATUS_SUCCESS;
}

auto transposed(const auto& matrix) {
  return [&](Index i, Index j) { return matrix(j, i); };
}

/// Named for the tensor that is written, or whose gradient is.
enum class Pass { output, data, filter };

// Every pass numbers its two general algorithms alike. Of the others, one of Winograd's applies.
constexpr int lean = 0;    // Needs no workspace, and so sums gradients in no fixed order.
constexpr int steady = 1;  // Deterministic.

/// Moves each sum by about its last bit, differently each time, as atomic additions would.
void jitter(std::vector<double>& sums, Numbers numbers) {
  static std::atomic<unsigned> runs = 0;
  std::minstd_rand random(++runs);
  const double epsilon =
      numbers.f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  for (double& sum : sums) sum *= 1 + epsilon * (static_cast<int>(random() % 3) - 1);
}

/// The descriptors of one pass, copied and found to agree.
struct Problem {
  Pass pass;
  cudnnTensorStruct x, w, y;
  cudnnConvolutionStruct convolution;
  cudaStream_t stream;
  Numbers numbers;

  Problem(Pass which, cudnnHandle_t handle, cudnnTensorDescriptor_t input,
          cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t settings,
          cudnnTensorDescriptor_t output)
      : pass(which),
        x(opened(input)),
        w(opened(filter)),
        y(opened(output)),
        convolution(opened(settings)) {
    require_current(handle);
    require(x.n > 0 && w.n > 0 && y.n > 0 && convolution.vertical.stride > 0,
            "every descriptor must have been set");
    const bool is_bf16 = x.type == CUDNN_DATA_BFLOAT16;
    require(w.type == x.type && y.type == x.type &&
                convolution.compute == (is_bf16 ? CUDNN_DATA_FLOAT : x.type),
            "the tensors must have one type, and the computation that one or, for bf16, f32");
    require(x.n == y.n && x.c == w.c * convolution.groups && y.c == w.n &&
                w.n % convolution.groups == 0,
            "batch sizes and channels must agree");
    require(y.h == convolution.vertical.outputs(x.h, w.h) &&
                y.w == convolution.horizontal.outputs(x.w, w.w),
            "the output must have the size that the convolution gives");
    stream = handle->stream;
    numbers = {x.type == CUDNN_DATA_DOUBLE,
               x.type == CUDNN_DATA_FLOAT && convolution.math != CUDNN_FMA_MATH, is_bf16};
  }

  /// It is deterministic, and loses digits.
  int winograd() const {
    if (pass == Pass::output) return CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
    if (pass == Pass::data) return CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED;
    return CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED;
  }

  cudnnStatus_t support(int algorithm) const {
    if (has_fault("cuDNN lacks its engines") && algorithm == steady)
      return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
    if (has_fault("cuDNN lacks its engines") ||
        (algorithm != lean && algorithm != steady && algorithm != winograd()))
      return unsupported("the algorithm does not apply");
    // Which shapes are covered is cuDNN's choice, so callers need a fallback. This gap tests it.
    if (convolution.vertical.padding >= convolution.vertical.span(w.h) ||
        convolution.horizontal.padding >= convolution.horizontal.span(w.w))
      return unsupported("no algorithm takes padding as large as the filter");
    return CUDNN_STATUS_SUCCESS;
  }

  bool deterministic(int algorithm) const { return pass == Pass::output || algorithm != lean; }

  /// Depends on the math type, so a size found under one does not do for another.
  std::size_t workspace(int algorithm, cudnnMathType_t math) const {
    return algorithm == steady ? numbers.bytes(x.count() + w.count()) + 256 * math : 0;
  }

  cudnnStatus_t measure(int algorithm, std::size_t* bytes) const {
    const cudnnStatus_t status = support(algorithm);
    if (status == CUDNN_STATUS_SUCCESS) *bytes = workspace(algorithm, convolution.math);
    return status;
  }

  template <class Entry>
  void advise(int failing, int requested, int* returned, Entry* entries) const {
    require(requested > 0, "at least one algorithm must be requested");
    const cudnnMathType_t own = convolution.math;
    const cudnnMathType_t other =
        own == CUDNN_TENSOR_OP_MATH ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
    std::vector<std::pair<int, cudnnMathType_t>> order = {
        {failing, own},
        {winograd(), own},
        {steady, CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION},
        {steady, other},
        {steady, own}};
    order.emplace(deterministic(lean) ? order.end() : order.begin(), lean, own);
    *returned = std::min<int>(requested, order.size());
    for (int i = 0; i < *returned; ++i) {
      const auto [algorithm, math] = order[i];
      entries[i] = {static_cast<decltype(Entry::algo)>(algorithm),
                    support(algorithm),
                    -1,
                    workspace(algorithm, math),
                    deterministic(algorithm) ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
                    math,
                    {}};
    }
  }

  /// For each output pixel, and each weight in the order that a filter stores them, the element of
  /// an input image that the weight meets: -1 in the padding.
  std::vector<Index> patches() const {
    const Index weights = w.c * w.h * w.w;
    std::vector<Index> met(y.h * y.w * weights, -1);
    for (Index pixel = 0; pixel < y.h * y.w; ++pixel)
      for (Index tap = 0; tap < w.h * w.w; ++tap) {
        const Index row = convolution.vertical.input(pixel / y.w, tap / w.w);
        const Index column = convolution.horizontal.input(pixel % y.w, tap % w.w);
        if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
        const Index stored = convolution.mode == CUDNN_CONVOLUTION ? w.h * w.w - 1 - tap : tap;
        for (Index channel = 0; channel < w.c; ++channel)
          met[pixel * weights + w.at(0, channel, stored)] = x.at(0, channel, row * x.w + column);
      }
    return met;
  }

  /// With an image's patches as the columns of X: Y = W X, dX = W' dY and dW = dY X'.
  std::vector<double> sums(const void* x_data, const void* w_data, const void* y_data) const {
    const Index weights = w.c * w.h * w.w;
    const Index pixels = y.h * y.w;
    const std::vector<Index> met = patches();
    std::vector<double> result(written().count());
    const Index filters = y.c / convolution.groups;
    for (Index part = 0; part < x.n * convolution.groups; ++part) {
      const Index image = part / convolution.groups;
      const Index first = part % convolution.groups * filters;  // of the group's filters
      const Index start = x.at(image, part % convolution.groups * w.c, 0);
      const auto x_at = [&](Index j, Index p) {
        const Index element = met[p * weights + j];
        return element < 0 ? 0 : numbers.factor(x_data, start + element);
      };
      const auto w_at = [&](Index k, Index j) {
        return numbers.factor(w_data, (first + k) * weights + j);
      };
      const auto y_at = [&](Index k, Index p) {
        return numbers.factor(y_data, y.at(image, first + k, p));
      };
      if (pass == Pass::output)
        multiply(filters, pixels, weights, w_at, x_at,
                 [&](Index k, Index p, double sum) { result[y.at(image, first + k, p)] = sum; });
      else if (pass == Pass::data)
        multiply(weights, pixels, filters, transposed(w_at), y_at,
                 [&](Index j, Index p, double sum) {
                   if (const Index element = met[p * weights + j]; element >= 0)
                     result[start + element] += sum;
                 });
      else
        multiply(filters, weights, pixels, y_at, transposed(x_at),
                 [&](Index k, Index j, double sum) { result[(first + k) * weights + j] += sum; });
    }
    return result;
  }

  const cudnnTensorStruct& written() const {
    if (pass == Pass::output) return y;
    return pass == Pass::data ? x : w;
  }

  /// `target` is one of the three tensors, and becomes alpha * sums + beta * target.
  cudnnStatus_t run(int algorithm, Workspace given, const void* alpha, const void* beta,
                    const void* x_data, const void* w_data, const void* y_data,
                    void* target) const {
    std::size_t needed = 0;
    if (const auto status = measure(algorithm, &needed); status != CUDNN_STATUS_SUCCESS)
      return status;
    // It may also decline only now, when it sees the pointers. This gap tests that.
    if (w.h == 4 && w.w == 3) return unsupported("no kernel takes these arrays");
    if (has_fault("cuDNN fails") || !has_room_for_library()) return CUDNN_STATUS_INTERNAL_ERROR;
    require(convolution.math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
            "16-bit arithmetic is not emulated");
    require(given.bytes >= needed, "the algorithm needs more workspace");
    given.check(16);
    require_device_memory(x_data, numbers.bytes(x.count()), 16);
    require_device_memory(w_data, numbers.bytes(w.count()), 16);
    require_device_memory(y_data, numbers.bytes(y.count()), 16);
    require(std::ranges::count(std::array{x_data, w_data, y_data}, target) == 1,
            "the result must not be one of the inputs");
    // An input's gradient that is added to is read as well as written.
    if (numbers.scalar(beta) != 0) tally().bytes += numbers.bytes(x.count());
    enqueue(stream, [=, *this, scale = numbers.scalar(alpha), kept = numbers.scalar(beta)] {
      Workspace{given.data, needed}.scribble();
      std::vector<double> result = sums(x_data, w_data, y_data);
      if (!deterministic(algorithm)) jitter(result, numbers);
      if (algorithm == winograd()) result.front() += 1e-3;
      if (numbers.bf16 && has_fault("cuDNN gives NaN in bf16")) result.back() = NAN;
      for (Index i = 0; i < std::ssize(result); ++i)
        numbers.store(target, i,
                      scale * result[i] + (kept == 0 ? 0 : kept * numbers.load(target, i)));
    });
    return CUDNN_STATUS_SUCCESS;
  }
};

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return has_fault("cuDNN is old") ? 91002 : CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE:
      return "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE";
    case CUDNN_STATUS_INTERNAL_ERROR: return "CUDNN_STATUS_INTERNAL_ERROR";
    default: return "a status that is not emulated";
  }
}

void cudnnGetLastErrorString(char* message, size_t capacity) {
  std::snprintf(message, capacity, "%s", last_error.c_str());
  last_error.clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call(__func__, [&] {
    if (!has_room_for_library()) return CUDNN_STATUS_INTERNAL_ERROR;
    *handle = new_handle<cudnnContext>();
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return dnn_call(__func__, [&] {
    require_current(handle);
    handle->stream = stream;
  });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return dnn_call(__func__, [&] { *tensor = new cudnnTensorStruct{}; });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return dnn_call(__func__, [&] { delete tensor; });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return dnn_call(__func__, [&] { *filter = new cudnnFilterStruct{}; });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return dnn_call(__func__, [&] { delete filter; });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
  return dnn_call(__func__, [&] { *convolution = new cudnnConvolutionStruct{}; });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  return dnn_call(__func__, [&] { delete convolution; });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return dnn_call(__func__, [&] { return describe(tensor, {format, type, n, c, h, w}); });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return dnn_call(__func__, [&] { return describe(filter, {format, type, k, c, h, w}); });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return dnn_call(__func__, [&] {
    require(pad_h >= 0 && pad_w >= 0, "padding must not be negative");
    require(std::min({stride_h, stride_w, dilation_h, dilation_w}) > 0,
            "strides and dilations must be positive");
    const cudnnMathType_t math = opened(convolution).math;
    *convolution = {
        {pad_h, stride_h, dilation_h}, {pad_w, stride_w, dilation_w}, mode, compute, math};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  return dnn_call(__func__, [&] {
    require(groups > 0, "the number of groups must be positive");
    opened(convolution).groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  return dnn_call(__func__, [&] { opened(convolution).math = math; });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int requested,
    int* returned, cudnnConvolutionFwdAlgoPerf_t* entries) {
  return dnn_call(__func__, [&] {
    Problem(Pass::output, handle, x, w, convolution, y)
        .advise(CUDNN_CONVOLUTION_FWD_ALGO_FFT, requested, returned, entries);
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::output, handle, x, w, convolution, y).measure(algorithm, bytes);
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* x_data,
                                      cudnnFilterDescriptor_t w, const void* w_data,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, cudnnTensorDescriptor_t y,
                                      void* y_data) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::output, handle, x, w, convolution, y)
        .run(algorithm, {workspace, bytes}, alpha, beta, x_data, w_data, y_data, y_data);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx, int requested,
    int* returned, cudnnConvolutionBwdDataAlgoPerf_t* entries) {
  return dnn_call(__func__, [&] {
    Problem(Pass::data, handle, dx, w, convolution, dy)
        .advise(CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, requested, returned, entries);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::data, handle, dx, w, convolution, dy).measure(algorithm, bytes);
  });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w, const void* w_data,
                                           cudnnTensorDescriptor_t dy, const void* dy_data,
                                           cudnnConvolutionDescriptor_t convolution,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta,
                                           cudnnTensorDescriptor_t dx, void* dx_data) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::data, handle, dx, w, convolution, dy)
        .run(algorithm, {workspace, bytes}, alpha, beta, dx_data, w_data, dy_data, dx_data);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw, int requested,
    int* returned, cudnnConvolutionBwdFilterAlgoPerf_t* entries) {
  return dnn_call(__func__, [&] {
    Problem(Pass::filter, handle, x, dw, convolution, dy)
        .advise(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, requested, returned, entries);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::filter, handle, x, dw, convolution, dy).measure(algorithm, bytes);
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* x_data,
                                             cudnnTensorDescriptor_t dy, const void* dy_data,
                                             cudnnConvolutionDescriptor_t convolution,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t dw, void* dw_data) {
  return dnn_call(__func__, [&] {
    return Problem(Pass::filter, handle, x, dw, convolution, dy)
        .run(algorithm, {workspace, bytes}, alpha, beta, x_data, dw_data, dy_data, dw_data);
  });
}

}  // extern "C"
