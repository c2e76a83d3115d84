#pragma once

#include "tensor/backend.h"
#include "tensor/cuda/cudnn_api.h"

namespace weft::cuda {

/// One convolution's descriptors in cuDNN's legacy API, channels-last, and the algorithm for it.
/// That comes from the heuristic and not from timing, so that every run and rank chooses alike.
/// Both functions throw cuDNN's reason if it declines or fails.
class CudnnPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, const Convolution& c, Convolution::Part unknown);

  void run(const Convolution& c) const;

 private:
  void set_math(cudnnMathType_t suggested);
  template <class Candidate>
  void choose(auto list, auto measure, auto*... descriptors);

  cudnnHandle_t handle_;
  Convolution::Part unknown_;
  bool is_bf16_;
  Descriptor<cudnnTensorDescriptor_t> x_;
  Descriptor<cudnnFilterDescriptor_t> w_;
  Descriptor<cudnnTensorDescriptor_t> y_;
  Descriptor<cudnnConvolutionDescriptor_t> convolution_;
  int algorithm_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace weft::cuda
