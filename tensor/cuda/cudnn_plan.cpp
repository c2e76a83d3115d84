#include "tensor/cuda/cudnn_plan.h"

#include <span>

namespace weft::cuda {
namespace {

using Part = Convolution::Part;

constexpr std::size_t workspace_limit = 1 << 30;

template <class Handle>
Descriptor<Handle> create(cudnnStatus_t (*make)(Handle*), cudnnStatus_t (*destroy)(Handle)) {
  Handle handle = nullptr;
  check(make(&handle), "creating a descriptor");
  return {handle, destroy};
}

// The algorithms that sum plain products in a fixed order. FFT and Winograd lose digits.

bool is_direct(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool is_direct(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool is_direct(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
}

}  // namespace

/// Unlike cuBLAS, cuDNN takes TF32 unless it is told not to.
void CudnnPlan::set_math(cudnnMathType_t suggested) {
  check(cudnn().cudnnSetConvolutionMathType(convolution_.get(),
                                            is_bf16_ || tf32() ? suggested : CUDNN_FMA_MATH),
        "cudnnSetConvolutionMathType");
}

/// Takes the first algorithm of the heuristic's list that works, is deterministic, and fits.
template <class Candidate>
void CudnnPlan::choose(auto list, auto measure, auto*... descriptors) {
  std::array<Candidate, 16> candidates{};
  int found = 0;
  check(
      list(handle_, descriptors..., static_cast<int>(candidates.size()), &found, candidates.data()),
      "listing the algorithms");
  cudnnStatus_t refusal = CUDNN_STATUS_SUCCESS;
  for (const Candidate& candidate : std::span(candidates).first(found)) {
    if (!is_direct(candidate.algo)) continue;
    cudnnStatus_t status = candidate.status;
    if (status == CUDNN_STATUS_SUCCESS) {
      if (candidate.determinism != CUDNN_DETERMINISTIC) continue;
      if (candidate.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) continue;  // to 16 bits
      set_math(candidate.mathType);  // and the workspace depends on that
      status = measure(handle_, descriptors..., candidate.algo, &workspace_bytes_);
    }
    algorithm_ = candidate.algo;
    if (status == CUDNN_STATUS_SUCCESS && workspace_bytes_ <= workspace_limit) return;
    // A plain NOT_SUPPORTED says less than any other status, such as that of a missing sublibrary.
    if (status != CUDNN_STATUS_SUCCESS &&
        (refusal == CUDNN_STATUS_SUCCESS || refusal == CUDNN_STATUS_NOT_SUPPORTED))
      refusal = status;
  }
  check(refusal, "choosing an algorithm");
  fail("it has no deterministic algorithm that needs at most {} MiB", workspace_limit >> 20);
}

CudnnPlan::CudnnPlan(cudnnHandle_t handle, const Convolution& c, Part unknown)
    : handle_(handle),
      unknown_(unknown),
      is_bf16_(c.input.dtype() == DType::bf16),
      x_(create(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor)),
      w_(create(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor)),
      y_(create(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor)),
      convolution_(create(cudnn().cudnnCreateConvolutionDescriptor,
                          cudnn().cudnnDestroyConvolutionDescriptor)) {
  const CudnnApi& api = cudnn();
  const cudnnDataType_t type = is_bf16_ ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  // Sizes are given as N, C, H, W, whatever the layout.
  const auto describe = [](auto set, auto* descriptor, auto first, auto second, const Array& x) {
    const auto size = [&](int dim) { return static_cast<int>(x.shape()[dim]); };
    check(set(descriptor, first, second, size(0), size(1), size(2), size(3)),
          "describing an array");
  };
  describe(api.cudnnSetTensor4dDescriptor, x_.get(), CUDNN_TENSOR_NHWC, type, c.input);
  describe(api.cudnnSetFilter4dDescriptor, w_.get(), type, CUDNN_TENSOR_NHWC, c.weight);
  describe(api.cudnnSetTensor4dDescriptor, y_.get(), CUDNN_TENSOR_NHWC, type, c.output);
  check(api.cudnnSetConvolution2dDescriptor(
            convolution_.get(), static_cast<int>(c.padding.height),
            static_cast<int>(c.padding.width), static_cast<int>(c.stride.height),
            static_cast<int>(c.stride.width), static_cast<int>(c.dilation.height),
            static_cast<int>(c.dilation.width), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        "cudnnSetConvolution2dDescriptor");
  check(api.cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(c.groups)),
        "cudnnSetConvolutionGroupCount");
  set_math(is_bf16_ ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH);
  if (unknown == Part::output) {
    choose<cudnnConvolutionFwdAlgoPerf_t>(api.cudnnGetConvolutionForwardAlgorithm_v7,
                                          api.cudnnGetConvolutionForwardWorkspaceSize, x_.get(),
                                          w_.get(), convolution_.get(), y_.get());
  } else if (unknown == Part::input) {
    choose<cudnnConvolutionBwdDataAlgoPerf_t>(api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                              api.cudnnGetConvolutionBackwardDataWorkspaceSize,
                                              w_.get(), y_.get(), convolution_.get(), x_.get());
  } else {
    choose<cudnnConvolutionBwdFilterAlgoPerf_t>(api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                x_.get(), y_.get(), convolution_.get(), w_.get());
  }
}

void CudnnPlan::run(const Convolution& c) const {
  const Array workspace = Array::empty({workspace_bytes_}, DType::u8, c.input.device());
  void* const x = c.input.data();
  void* const w = c.weight.data();
  void* const y = c.output.data();
  const float one = 1;
  const float zero = 0;
  if (unknown_ == Part::output) {
    check(
        cudnn().cudnnConvolutionForward(handle_, &one, x_.get(), x, w_.get(), w, convolution_.get(),
                                        static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_),
                                        workspace.data(), workspace_bytes_, &zero, y_.get(), y),
        "cudnnConvolutionForward");
  } else if (unknown_ == Part::input) {
    check(cudnn().cudnnConvolutionBackwardData(
              handle_, &one, w_.get(), w, y_.get(), y, convolution_.get(),
              static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_), workspace.data(),
              workspace_bytes_, &zero, x_.get(), x),
          "cudnnConvolutionBackwardData");
  } else {
    check(cudnn().cudnnConvolutionBackwardFilter(
              handle_, &one, x_.get(), x, y_.get(), y, convolution_.get(),
              static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_), workspace.data(),
              workspace_bytes_, &zero, w_.get(), w),
          "cudnnConvolutionBackwardFilter");
  }
}

}  // namespace weft::cuda
