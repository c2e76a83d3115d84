#include <weft/losses/sigreg.h>
#include <weft/losses/similarity.h>

#include "autograd/random/draws.h"
#include "losses/characteristic_function.h"
#include "losses/embeddings.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::losses {
namespace {

/// [views, batch, features].
Operand stacked(const OwnViews& own) {
  const Source where = own.views[0].where();
  return {stack({own.views.begin(), own.views.end()}, 0, where), where};
}

// n · ∫ |φ̂(t) - φ(t)|² · φ(t) dt, where φ(t) = exp(-t²/2) is the normal distribution's
// characteristic function and φ̂ is the batch's. The integrand is even, so twice the right half will
// do.
Tensor epps_pulley(const Operand& z, const Tensor& directions, const OwnViews& own,
                   SigregOptions options) {
  check_positive("sigreg", "t_max", options.t_max);
  const std::int64_t knots = options.knots;
  if (knots < 2) fail("sigreg: needs at least 2 knots, got {}", knots);
  if (directions.ndim() != 2 || directions.size() == 0 || directions.shape()[1] != z.shape()[2])
    fail("sigreg: needs some directions [any, {}], got {}", z.shape()[2], directions.shape());
  const MixedPrecision in_full(false);
  const double dt = options.t_max / static_cast<double>(knots - 1);
  const Operand sums(
      characteristic_sums({linear(z, widened(own.whole(directions))), z.where()}, {knots, dt}),
      z.where());
  const auto [totals, batch] = dist::all_reduce_counted("sigreg", sums, z.shape()[1], own.ranks);

  const auto n = static_cast<double>(batch);
  const Tensor k = unsqueeze(arange(knots, z.device()), 1).to(z.dtype());
  const Tensor normal = exp(-0.5 * square(k * dt));
  const Tensor is_inner = (k > 0) & (k < static_cast<double>(knots - 1));
  const Tensor weights = (1 + is_inner.to(z.dtype())) * dt * normal;
  const Tensor errors = square(slice(totals, 1, 0, knots) / n - normal) +
                        square(slice(totals, 1, knots, 2 * knots) / n);
  return own.of_all_rows(Operand(mean(sum(errors * weights, 1)), z.where()) * n);
}

}  // namespace

Tensor random_directions(const Tensor& z, std::int64_t step, DirectionOptions options) {
  if (z.ndim() == 0 || !is_floating(z.dtype()) || options.count < 1) {
    fail(
        "random_directions: needs floating-point embeddings and a positive count, got {} {} and {}",
        z.dtype(), z.shape(), options.count);
  }
  const RandomKey key = RandomKey(options.seed, Purpose::directions)[step];
  return unit_rows(draw({Distribution::normal,
                         {key},
                         {options.count, z.shape()[-1]},
                         {computed(z.dtype()), z.device()}}));
}

Tensor sigreg(const std::vector<Tensor>& views, const Tensor& directions, const dist::Group& group,
              SigregOptions options, Source where) {
  const OwnViews own("sigreg", views, group, where);
  return epps_pulley(stacked(own), directions, own, options);
}

Tensor lejepa(const std::vector<Tensor>& views, const Tensor& directions, const dist::Group& group,
              LejepaOptions options, Source where) {
  const OwnViews own("lejepa", views, group, where);
  const Operand z = stacked(own);
  if (options.global_views < 1 || options.global_views > z.shape()[0])
    fail("lejepa: needs from 1 to {} global views, got {}", z.shape()[0], options.global_views);
  if (!(options.lambda >= 0 && options.lambda <= 1))
    fail("lejepa: lambda must be from 0 to 1, got {}", options.lambda);
  const Tensor centres = mean(slice(z, 0, 0, options.global_views), 0);
  const Tensor invariance = dist::batch_mean({mean(square(z - centres), {0, 2}), where}, own.ranks);
  return Operand(options.lambda * epps_pulley(z, directions, own, options.sigreg), where) +
         (1 - options.lambda) * invariance;
}

}  // namespace weft::losses
