#include <weft/losses/vicreg.h>

#include "losses/embeddings.h"

namespace weft::losses {

Tensor vicreg(const Operand& a, const Tensor& b, const dist::Group& group, VicregOptions options) {
  const OwnViews own("vicreg", {a, b}, group, a.where());
  const auto [x, y] = own.pair();
  if (!(options.eps >= 0)) fail("vicreg: eps must not be negative, got {}", options.eps);
  const MixedPrecision in_full(false);
  const Source where = a.where();
  const auto features = static_cast<double>(x.shape()[1]);

  const auto [sums, batch] = dist::all_reduce_counted(
      "vicreg", {stack({sum(x, 0), sum(y, 0), sum(square(x - y), 0)}), where}, x.shape()[0],
      own.ranks);
  if (batch < 2) fail("vicreg: a variance needs two rows in the global batch, got {}", batch);
  const auto n = static_cast<double>(batch);
  const Operand u(x - select(sums, 0, 0) / n, where);
  const Operand v(y - select(sums, 0, 1) / n, where);
  const Tensor variances =
      dist::all_reduce({cat({sum(square(u), 0), sum(square(v), 0)}), where}, own.ranks) / (n - 1);
  const Tensor of_u = squared_products(u, u, batch, own.ranks);
  const Tensor of_v = squared_products(v, v, batch, own.ranks);

  const Tensor invariance = mean(select(sums, 0, 2)) / n;
  const Tensor variance = mean(relu(1 - sqrt(variances + options.eps)));
  const Tensor covariance =
      ((of_u + of_v) / ((n - 1) * (n - 1)) - sum(square(variances))) / features;
  return own.of_all_rows(
      Operand(options.invariance * invariance + options.variance * variance, where) +
      options.covariance * covariance);
}

}  // namespace weft::losses
