// The backend for NVIDIA's GPUs. nvcc compiles only kernels/; vendor/ calls NVIDIA's libraries.
#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "tensor/backend.h"
#include "tensor/cuda/copies.h"
#include "tensor/cuda/vendor/vendor.h"

namespace weft::cuda {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index);

  // The required core.
  std::string describe() const override;
  void* allocate(std::int64_t bytes) override;
  void release(void* block) override;
  void upload(const void* host, const Array& out) override { uploads_.start(host, out); }
  void download(const Array& x, void* host) override { downloads_.finish_now(x, host); }
  void copy(const Array& x, const Array& out) override;
  void copy_where(const Array& mask, const Array& x, const Array& out) override;
  void map(const formulas::Unary& formula, const Array& x, const Array& out) override;
  void map(const formulas::Binary& formula, const Array& a, const Array& b,
           const Array& out) override;
  void random(Distribution distribution, RandomKey key, std::int64_t first,
              const Array& out) override;
  void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) override;
  void running_sum(const Array& x, bool backwards, const Array& out) override;
  void argsort(const Array& x, formulas::Order order, const Array& out) override;
  void window_sums(const Windows& windows, const Array& x, const Array& out) override;
  void window_argmax(const Windows& windows, const Array& x, const Array& out) override;
  void gather(const char* op, const Array& x, const Array& index, const Array& out) override;
  void scatter(const char* op, const formulas::Combination& combine, const Array& x,
               const Array& index, const Array& out) override;
  void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) override;
  void convolve(const Convolution& convolution, Convolution::Part unknown) override;

  std::function<void(void*)> start_download(const Array& x) override { return downloads_.start(x); }
  void require(const char* message, const Array& holds) override;
  void* stream() override { return gpu_.stream(); }
  Connection connect(const ConnectOptions& options) override;
  CapturedGraph capture(const std::function<void()>& body) override;
  bool add_input_gradient(const Convolution& c) override;
  Solver* solver() override;
  bool real_fft(const RealFft& fft, std::int64_t n, const Array& x, const Array& out) override;
  void check_supports(DType dtype) const override;
  void self_test(const std::function<void(const SelfTest&)>& report) override;
  std::string serialized_properties() override;

  // The fused kernels.
  bool has(Fused group) const override {
    return group != Fused::group_norm && group != Fused::grid_sample && group != Fused::lstm;
  }
  void map_backward(const formulas::Unary& formula, const Array& gradient, const Array& saved,
                    const Array& out) override;
  void softmax(const Array& x, bool logarithm, const Array& out) override;
  void batch_norm_stats(const Array& x, const Array& out) override;
  void batch_norm(const Normalization& norm, const Array& x, const Array& out) override;
  void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                       const ReluMask& mask, const Array& out) override;
  void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                           const Array& sums, std::int64_t rows, const Array& out) override;
  void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                            const Array& variance, const RunningStatistics& running) override;
  void layer_norm(const LayerNormalization& norm, const Array& x, const Array& out) override;
  void layer_norm_backward(const LayerNormalization& norm, const Array& x, const Array& gradient,
                           const Array& out, const Array& sums) override;
  void max_pool(const Pooling& pooling, const Array& x, const Array& out,
                const Array& taps) override;
  void max_pool_backward(const Pooling& pooling, const Array& gradient, const Array& taps,
                         const Array& out) override;
  bool suits_attention(const AttentionSizes& sizes) const override;
  bool attention(const Attention& a) override { return attend_by_cudnn(a, nullptr); }
  bool attention_backward(const Attention& a, const AttentionGradients& gradients) override {
    return attend_by_cudnn(a, &gradients);
  }
  void round_both(const Array& a, const Array& b, const Array& a_out, const Array& b_out) override;
  void add_mixed(const Array& wide, const Array& narrow, const Array& out) override;
  void characteristic_sums(const formulas::Frequencies& frequencies, const Array& x,
                           const Array& out) override;
  void characteristic_sums_backward(const formulas::Frequencies& frequencies, const Array& x,
                                    const Array& gradient, const Array& out) override;
  void update(const MultiTensorUpdate& step) override;
  void layer_squares(const MultiTensorUpdate& step) override;
  void sum_of_squares(const std::vector<Array>& arrays, const Array& out) override;
  void count_step(const Array& lr, const Array& steps) override;
  void schedule(const formulas::WarmupCosine& formula, const Array& x, const Array& out) override;
  void augment(const ViewKeys& rows, const ViewSource& source, const Array& out) override;
  void augment_color(const ViewKeys& rows, const formulas::ViewRecipe& view,
                     const formulas::ColorRecipe& recipe, const Array& out) override;
  void uniform_rows(const ViewKeys& rows, const Array& out) override;

 private:
  Blas& blas();
  /// Throws the reason if cuDNN cannot be used.
  Dnn& dnn();
  bool starts_cudnn();
  bool convolve_by_cudnn(const Convolution& c, Convolution::Part unknown, bool adds = false);
  bool attend_by_cudnn(const Attention& a, const AttentionGradients* gradients);

  Gpu gpu_;
  Uploads uploads_;
  Downloads downloads_;
  std::atomic<bool> uses_cudnn_;

  // The libraries are slow to start, so they start on first use. One thread uses them at a time.
  std::mutex libraries_mutex_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<Dnn> dnn_;
  std::optional<std::unique_ptr<Solver>> solver_;  // null if it has failed to start
  std::optional<std::unique_ptr<Fft>> fft_;        // likewise
  std::set<std::pair<DType, std::string>> reported_failures_;
};

}  // namespace weft::cuda
