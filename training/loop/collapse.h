// Detecting representation collapse, where an encoder gives all images nearly the same embedding.
#pragma once

#include <weft/training/trainer.h>

namespace weft::training {

/// A collective. Returns the trace and the squared norm of the centred Gram matrix of the global
/// batch's first rows, as f64 [2] on their device. This rank has `rows` of that batch.
Tensor measure_embeddings(const Tensor& embeddings, dist::Share rows, const dist::Group& group);
/// Takes the two results of `measure_embeddings`.
EmbeddingHealth health_from(double trace, double squares, std::int64_t batch);

class CollapseDetector {
 public:
  explicit CollapseDetector(std::int64_t batch) : batch_(batch) {}

  /// Takes a run's measurements in order, and returns a warning at the first collapse.
  std::optional<std::string> observe(std::int64_t step, EmbeddingHealth health);
  bool is_collapsed() const { return in_a_row_ >= 10; }

 private:
  std::int64_t batch_;
  std::int64_t in_a_row_ = 0;  // consecutive measurements that look collapsed
  bool has_warned_ = false;
};

}  // namespace weft::training
