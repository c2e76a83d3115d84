#include <weft/losses/barlow_twins.h>
#include <weft/nn/batch_norm.h>

#include "losses/embeddings.h"

namespace weft::losses {

Tensor barlow_twins(const Operand& a, const Tensor& b, const dist::Group& group,
                    BarlowTwinsOptions options) {
  const OwnViews own("barlow_twins", {a, b}, group, a.where());
  const auto [x, y] = own.pair();
  const dist::Group& ranks = own.ranks;
  const MixedPrecision in_full(false);
  const Source where = a.where();
  const std::int64_t features = x.shape()[1];

  // Side by side, the two views share one collective for their statistics. Alone, that is only a
  // copy.
  const Tensor both =
      ranks.size() > 1 ? nn::standardize({cat({x, y}, 1), where}, ranks, options.eps) : Tensor();
  const auto standardized = [&](const Operand& view, std::int64_t first) -> Operand {
    return {both.defined() ? slice(both, 1, first, first + features)
                           : nn::standardize(view, ranks, options.eps),
            where};
  };
  const Operand u = standardized(x, 0);
  const Operand v = standardized(y, features);
  const auto [products, batch] =
      dist::all_reduce_counted("barlow_twins", {sum(u * v, 0), where}, x.shape()[0], ranks);

  // λ Σᵢⱼ cᵢⱼ² weighs the diagonal too, which leaves it (c - 1)² - λc² = c · ((1 - λ)c - 2) + 1.
  const auto n = static_cast<double>(batch);
  const Tensor all = squared_products(u, v, batch, ranks) * (options.lambda / (n * n));
  const Tensor diagonal = sum(products * (products * ((1 - options.lambda) / (n * n)) - 2 / n));
  return Operand(all + diagonal, where) + static_cast<double>(features);
}

}  // namespace weft::losses
