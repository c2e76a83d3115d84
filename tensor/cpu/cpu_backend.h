// The CPU's backend. This folder is compiled once for each instruction set, each time into a
// library that exports only `weft_backend`, so the linker cannot mix one set's code into another.
#pragma once

#include "tensor/backend.h"

namespace weft::cpu {

/// The first engine to try for f32 matmuls and convolutions. Eigen takes what the others decline.
enum class Engine : std::uint8_t { eigen, onednn, gemm };

/// Throws, naming `op`, unless every element of the i64 `index` [outer, n, inner] is in [0, size).
void check_indices(const char* op, const Array& index, std::int64_t size);

class CpuBackend final : public Backend {
 public:
  CpuBackend();

  // The required core.
  std::string describe() const override;
  void* allocate(std::int64_t bytes) override;
  void release(void* block) override;
  void upload(const void* host, const Array& out) override;
  void download(const Array& x, void* host) override;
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

  void fill(double value, const Array& out) override;
  void select(const Array& mask, const Array& a, const Array& b, const Array& out) override;
  bool add_input_gradient(const Convolution& convolution) override;
  bool linear(const Array& x, const Array& weight, const Array& bias, const Array& out) override;
  void top_indices(const Array& x, formulas::Order order, const Array& out) override;
  bool real_fft(const RealFft& fft, std::int64_t n, const Array& x, const Array& out) override;

  // The fused kernels, in fused/; softmax is in reduce.cpp, and map_backward in elementwise.cpp.
  bool has(Fused group) const override;
  void map_backward(const formulas::Unary& formula, const Array& gradient, const Array& saved,
                    const Array& out) override;
  void softmax(const Array& x, bool logarithm, const Array& out) override;
  void batch_norm_stats(const Array& x, const Array& out) override;
  void batch_norm(const Normalization& norm, const Array& x, const Array& out) override;
  void convolve_and_normalize(const Convolution& convolution, const Normalization& norm) override;
  void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                       const ReluMask& mask, const Array& out) override;
  void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                           const Array& sums, std::int64_t rows, const Array& out) override;
  void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                            const Array& variance, const RunningStatistics& running) override;
  void layer_norm(const LayerNormalization& norm, const Array& x, const Array& out) override;
  void layer_norm_backward(const LayerNormalization& norm, const Array& x, const Array& gradient,
                           const Array& out, const Array& sums) override;
  void group_norm(const LayerNormalization& norm, std::int64_t groups, const Array& x,
                  const Array& out) override;
  void group_norm_backward(const LayerNormalization& norm, std::int64_t groups, const Array& x,
                           const Array& gradient, const Array& out, const Array& sums) override;
  void max_pool(const Pooling& pooling, const Array& x, const Array& out,
                const Array& taps) override;
  void max_pool_backward(const Pooling& pooling, const Array& gradient, const Array& taps,
                         const Array& out) override;
  void lstm_step(const LstmStep& step, const Array& projected) override;
  void lstm_step_backward(const LstmStep& step, const Array& gradient,
                          const Array& to_gates) override;
  void grid_sample(const GridSampling& sampling, const Array& out) override;
  void grid_sample_backward(const GridSampling& sampling, const Array& gradient,
                            const Array& to_images, const Array& to_grid) override;
  bool suits_attention(const AttentionSizes& sizes) const override;
  bool attention(const Attention& attention) override;
  bool attention_backward(const Attention& attention, const AttentionGradients& gradients) override;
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
  Engine engine_;
};

}  // namespace weft::cpu
