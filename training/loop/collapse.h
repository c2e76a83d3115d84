// Noticing that an encoder has come to give all images the same embedding, or nearly.
#pragma once

#include <weft/training/trainer.h>

namespace weft::training {

/// A collective. Two sums over the first rows of the global batch, of which this rank has `rows`,
/// as f64 [2] on their device.
Tensor measure_embeddings(const Tensor& embeddings, dist::Share rows, const dist::Group& group);
/// What those two say.
EmbeddingHealth health_from(double trace, double squares, std::int64_t batch);

/// Judges a run's readings, one after another.
class CollapseWatch {
 public:
  explicit CollapseWatch(std::int64_t batch) : batch_(batch) {}

  /// A warning, if this step shows a collapse that has not been warned of.
  std::optional<std::string> note(const StepReport& report);
  bool is_collapsed() const { return in_a_row_ >= enough; }

 private:
  static constexpr int enough = 10;

  std::int64_t batch_;
  std::int64_t in_a_row_ = 0;
  bool has_warned_ = false;
};

}  // namespace weft::training
