#include "training/loop/collapse.h"

#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/dist/collectives.h>

#include <cmath>

#include "autograd/engine/autocast.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

constexpr std::int64_t most_rows = 256;

}  // namespace

Tensor measure_embeddings(const Tensor& embeddings, dist::Share rows, const dist::Group& group) {
  if (embeddings.ndim() != 2 || embeddings.shape()[0] != rows.size()) {
    fail("Trainer: a method's embeddings must be one view's [{}, width], got {}", rows.size(),
         embeddings.shape());
  }
  const NoGrad no_grad;
  const MixedPrecision full_precision(false);
  const Tensor own =
      slice(embeddings, 0, 0, std::clamp<std::int64_t>(most_rows - rows.begin, 0, rows.size()));
  const Tensor all = widened(dist::all_gather(own, group));
  const Tensor z = all * rsqrt(sum(square(all), 1, {.keepdims = true}) + 1e-30);
  const Tensor centred = z - mean(z, 0);
  const Tensor gram = linear(centred, centred).to(DType::f64);
  return stack({sum(diagonal(gram)), sum(square(gram))});
}

// With C the covariance of the unit rows, the spread is √tr(C), and the effective rank is the
// participation ratio tr(C)² / ‖C‖², which needs no eigenvalues.
EmbeddingHealth health_from(double trace, double squares, std::int64_t batch) {
  return {std::sqrt(trace / static_cast<double>(std::min(batch, most_rows))),
          squares > 0 ? trace * trace / squares : 0};
}

std::optional<std::string> CollapseDetector::observe(std::int64_t step, EmbeddingHealth health) {
  const auto [spread, rank] = health;
  const bool is_point = spread < 0.15;
  const bool is_line = rank < 1.5 && batch_ >= 16;  // a few rows cannot show a higher rank
  in_a_row_ = is_point || is_line ? in_a_row_ + 1 : 0;
  if (!is_collapsed() || std::exchange(has_warned_, true)) return std::nullopt;
  return fmt::format(
      "the embeddings have collapsed by step {}: {} (spread {:.2g}, effective rank {:.1f}), so a "
      "low loss means nothing. Try a lower --lr or a longer --warmup; with a teacher, a predictor "
      "and a higher --set momentum; or a method that pushes images apart, such as vicreg",
      step, is_point ? "all images get nearly the same one" : "they vary along one line only",
      spread, rank);
}

}  // namespace weft::training
