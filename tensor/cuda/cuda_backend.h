// The backend for NVIDIA's GPUs. The .cu files hold weft's own kernels, and nvcc compiles only
// those.
#pragma once

#include <atomic>
#include <set>

#include "tensor/backend.h"
#include "tensor/cuda/copies.h"
#include "tensor/cuda/gpu.h"

namespace weft::cuda {

class Blas;
class Dnn;

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index);
  ~CudaBackend() override;

  // cuda_backend.cpp
  std::string describe() const override;
  void* allocate(std::int64_t bytes) override;
  void release(void* block) override;
  void upload(const void* host, const Array& out) override;
  void download(const Array& x, void* host) override;
  std::function<void(void*)> start_download(const Array& x) override;
  Connection connect(const LinkOptions& options) override;

  // products.cpp
  void check_supports(DType dtype) const override;
  std::string serialized_properties() override;
  void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) override;
  void convolve(const Convolution& convolution, Convolution::Part unknown) override;

  // self_test.cpp
  void self_test(const std::function<void(const SelfTest&)>& report) override;

  // elementwise.cu, unary.cu and binary.cu
  void fill(double value, const Array& out) override;
  void copy(const Array& x, const Array& out) override;
  void map(const formulas::Unary& formula, const Array& x, const Array& out) override;
  void map(const formulas::Binary& formula, const Array& a, const Array& b,
           const Array& out) override;
  void copy_where(const Array& mask, const Array& x, const Array& out) override;
  void random(Distribution distribution, RandomKey key, std::int64_t first,
              const Array& out) override;

  // reduce.cu
  void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) override;
  void softmax(const Array& x, bool logarithm, const Array& out) override;

  // order.cu
  void running_sum(const Array& x, bool backwards, const Array& out) override;
  void argsort(const Array& x, formulas::Order order, const Array& out) override;

  // windows.cu
  void window_sums(const Windows& windows, const Array& x, const Array& out) override;
  void window_argmax(const Windows& windows, const Array& x, const Array& out) override;

  // waves.cu
  void characteristic_sums(const formulas::Frequencies& waves, const Array& x,
                           const Array& out) override;
  void characteristic_sums_backward(const formulas::Frequencies& waves, const Array& x,
                                    const Array& gradient, const Array& out) override;

  // indexing.cu
  void gather(const char* op, const Array& x, const Array& index, const Array& out) override;
  void scatter_add(const char* op, const Array& x, const Array& index, const Array& out) override;

  // normalize.cu
  void batch_norm_stats(const Array& x, const Array& out) override;
  void batch_norm(const Normalization& norm, const Array& x, const Array& out) override;
  void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                       const Array& out) override;
  void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                           const Array& sums, std::int64_t rows, const Array& out) override;
  void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                            const Array& variance, const RunningStatistics& running) override;

  // standardize.cu
  void layer_norm(const formulas::RowNorm& norm, const Array& x, const Array& out) override;
  void layer_norm_backward(const formulas::RowNorm& norm, const Array& x, const Array& gradient,
                           const Array& out) override;

  // update.cu
  void update(const formulas::SgdUpdate& formula, const StepScalars& step, const Array& weight,
              const Array& gradient, const Array& velocity) override;
  void update(const formulas::AdamWUpdate& formula, const StepScalars& step, const Array& weight,
              const Array& gradient, const Array& mean, const Array& mean_square) override;

  // augment.cu
  void augment(const ViewAddresses& rows, const ViewSource& source, const Array& out) override;
  void retouch(const ViewAddresses& rows, const formulas::ViewRecipe& view,
               const formulas::RetouchRecipe& recipe, const Array& out) override;
  void draw_rows(const ViewAddresses& rows, const Array& out) override;

 private:
  Blas& blas();
  /// Throws the reason if cuDNN cannot be used.
  Dnn& dnn();
  bool convolve_by_cudnn(const Convolution& c, Convolution::Part unknown);

  Gpu gpu_;
  Uploads uploads_;
  Downloads downloads_;
  std::atomic<bool> uses_cudnn_;

  // The libraries are slow to start, so they wait until they are needed. Each serves one thread at
  // a time.
  std::mutex libraries_mutex_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Dnn> dnn_;
  std::set<std::pair<DType, std::string>> reported_failures_;
};

}  // namespace weft::cuda
