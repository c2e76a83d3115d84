// Scopes: objects that change what the ops on their thread do, for as long as they live.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <optional>

namespace weft {

/// Autocast: runs ops in bf16 where that is safe, while the weights stay in f32.
/// - `matmul`, `linear`, convolutions and `attention` round f32 inputs to bf16, and give bf16.
/// - Sums, norms, softmax and the normalisation within a sample give f32.
/// - Any other op on both bf16 and f32 gives f32.
///
/// The conversions are on the tape, so `backward` needs no scope, and gradients come back in f32.
/// An optimizer skips, and counts, a step whose gradient from such a tape is not finite.
class WEFT_API MixedPrecision {
 public:
  [[nodiscard]] explicit MixedPrecision(bool on = true);
  MixedPrecision(const MixedPrecision&) = delete;
  MixedPrecision& operator=(const MixedPrecision&) = delete;
  ~MixedPrecision();

  static bool is_on();

 private:
  bool was_on_;
};

/// Anomaly detection: makes the first NaN, in an op's result or in a gradient, an `Error` that
/// names the op and its line. It reads every result back, so it is slow.
class WEFT_API AnomalyCheck {
 public:
  [[nodiscard]] explicit AnomalyCheck(bool on = true);
  AnomalyCheck(const AnomalyCheck&) = delete;
  AnomalyCheck& operator=(const AnomalyCheck&) = delete;
  ~AnomalyCheck();

  static bool is_on();

 private:
  bool was_on_;
};

/// The samples that lie along dimension 0: rows `begin` up to `end` of a step's global batch.
struct Samples {
  /// By default, the one that `manual_seed` was given.
  std::optional<std::uint64_t> seed = {};
  std::int64_t step = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// Dimension 0 holds those rows this many times over: for view `first_view`, then for the next.
  std::int64_t views = 1;
  std::int64_t first_view = 0;
};

namespace detail {
/// The samples of a `SampleScope`, and the number of its next random layer.
struct DropoutKey {
  Samples samples;
  std::int64_t layer;
};
}  // namespace detail

/// Gives each sample the same dropout however the batch is split. A mask then depends only on the
/// seed, the step, the view, the global row, and the number of random layers that have run in the
/// scope. So open one for each forward pass. Global tensors need none.
class WEFT_API SampleScope {
 public:
  [[nodiscard]] explicit SampleScope(Samples samples);
  SampleScope(const SampleScope&) = delete;
  SampleScope& operator=(const SampleScope&) = delete;
  ~SampleScope();

 private:
  std::optional<detail::DropoutKey> outer_;
};

}  // namespace weft
