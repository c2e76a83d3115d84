// The CPU's backend. This folder is compiled once for each instruction set, each time into a
// library that exports only `weft_backend`, so the linker cannot mix one set's code into another.
#pragma once

#include "tensor/backend.h"

namespace weft::cpu {

/// Who computes f32 matrix products and convolutions. Eigen takes whatever the others decline.
enum class Engine : std::uint8_t { eigen, onednn, tiles };

class CpuBackend final : public Backend {
 public:
  CpuBackend();

  // cpu_backend.cpp
  std::string describe() const override;
  void* allocate(std::int64_t bytes) override;
  void release(void* block) override;
  void upload(const void* host, const Array& out) override;
  void download(const Array& x, void* host) override;
  std::function<void(void*)> start_download(const Array& x) override;
  Connection connect(const LinkOptions& options) override;
  void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) override;
  void convolve(const Convolution& convolution, Convolution::Part unknown) override;

  // elementwise.cpp
  void fill(double value, const Array& out) override;
  void copy(const Array& x, const Array& out) override;
  void map(const formulas::Unary& formula, const Array& x, const Array& out) override;
  void map(const formulas::Binary& formula, const Array& a, const Array& b,
           const Array& out) override;
  void copy_where(const Array& mask, const Array& x, const Array& out) override;
  void random(Distribution distribution, RandomKey key, std::int64_t first,
              const Array& out) override;

  // reduce.cpp
  void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) override;
  void softmax(const Array& x, bool logarithm, const Array& out) override;

  // order.cpp
  void running_sum(const Array& x, bool backwards, const Array& out) override;
  void argsort(const Array& x, formulas::Order order, const Array& out) override;

  // windows.cpp
  void window_sums(const Windows& windows, const Array& x, const Array& out) override;
  void window_argmax(const Windows& windows, const Array& x, const Array& out) override;

  // waves.cpp
  void characteristic_sums(const formulas::Frequencies& waves, const Array& x,
                           const Array& out) override;
  void characteristic_sums_backward(const formulas::Frequencies& waves, const Array& x,
                                    const Array& gradient, const Array& out) override;

  // indexing.cpp
  void gather(const char* op, const Array& x, const Array& index, const Array& out) override;
  void scatter_add(const char* op, const Array& x, const Array& index, const Array& out) override;

  // normalize.cpp
  void batch_norm_stats(const Array& x, const Array& out) override;
  void batch_norm(const Normalization& norm, const Array& x, const Array& out) override;
  void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                       const Array& out) override;
  void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                           const Array& sums, std::int64_t rows, const Array& out) override;
  void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                            const Array& variance, const RunningStatistics& running) override;

  // standardize.cpp
  void layer_norm(const formulas::RowNorm& norm, const Array& x, const Array& out) override;
  void layer_norm_backward(const formulas::RowNorm& norm, const Array& x, const Array& gradient,
                           const Array& out) override;

  // update.cpp
  void update(const formulas::SgdUpdate& formula, const StepScalars& step, const Array& weight,
              const Array& gradient, const Array& velocity) override;
  void update(const formulas::AdamWUpdate& formula, const StepScalars& step, const Array& weight,
              const Array& gradient, const Array& mean, const Array& mean_square) override;

  // augment.cpp
  void augment(const ViewAddresses& rows, const ViewSource& source, const Array& out) override;
  void retouch(const ViewAddresses& rows, const formulas::ViewRecipe& view,
               const formulas::RetouchRecipe& recipe, const Array& out) override;
  void draw_rows(const ViewAddresses& rows, const Array& out) override;

 private:
  Engine engine_;
};

}  // namespace weft::cpu
