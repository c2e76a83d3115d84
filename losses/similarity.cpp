#include <weft/autograd/factories.h>
#include <weft/losses/similarity.h>

#include <cmath>

#include "losses/embeddings.h"

namespace weft::losses {

Tensor unit_rows(const Operand& x, double eps) {
  const Operand wide = widened(x);
  return wide / clamp(norm(wide, -1, {.keepdims = true}), eps, INFINITY);
}

Tensor negative_cosine(const Operand& a, const Tensor& b, const dist::Group& group) {
  const auto [x, y] = checked_pair("negative_cosine", a, b);
  return dist::batch_mean({-sum(unit_rows(x, 1e-8) * unit_rows(y, 1e-8), 1), a.where()}, group);
}

Tensor koleo(const Operand& x, const dist::Group& group, KoleoOptions options) {
  const OwnViews rows("koleo", {x}, group, x.where());
  const Operand z(unit_rows(rows.views[0], options.eps), x.where());
  const MixedPrecision in_full(false);
  const auto [all, own] = dist::all_gather_placed("koleo", z, rows.ranks);
  if (all.shape()[0] < 2)
    fail("koleo: a neighbour needs two rows in the global batch, got {}", all.shape()[0]);

  const Tensor is_self =
      equal(arange(all.shape()[0], z.device()),
            unsqueeze(arange(own.size(), z.device()), 1) + static_cast<double>(own.begin));
  const Tensor nearest = argmax(masked_fill(linear(detach(z), detach(all)), is_self, -2), 1);
  const Tensor distances = norm(z - index_select(all, 0, nearest) + options.eps, 1);
  return rows.of_all_rows(dist::batch_mean({-log(distances + options.eps), x.where()}, rows.ranks));
}

}  // namespace weft::losses
