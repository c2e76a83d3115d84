// LeJEPA's losses (Balestriero and LeCun, 2025), with lightly's defaults.
#pragma once

#include <weft/autograd/factories.h>
#include <weft/dist/group.h>

namespace weft::losses {

struct DirectionOptions {
  std::int64_t count = 1024;
  std::uint64_t seed = 0;
};

/// Unit rows [count, features] that suit the embeddings `z` [..., features]. They depend only on
/// the seed and the step, so all ranks draw the same.
WEFT_API Tensor random_directions(const Tensor& z, std::int64_t step,
                                  DirectionOptions options = {});

struct SigregOptions {
  /// The points of the trapezoid rule, from 0 to `t_max`.
  std::int64_t knots = 17;
  double t_max = 3;
};

/// How far the views [batch, features] are from a standard normal distribution: the Epps-Pulley
/// statistic of the global batch along each direction, as the mean over views and directions.
WEFT_API Tensor sigreg(const std::vector<Tensor>& views, const Tensor& directions,
                       const dist::Group& group, SigregOptions options = {},
                       Source where = Source::current());

struct LejepaOptions {
  double lambda = 0.05;
  /// How many of the views, from the first on, are global ones.
  std::int64_t global_views = 2;
  SigregOptions sigreg = {};
};

/// λ · SIGReg + (1 - λ) · the views' mean squared difference from the mean of the global ones.
WEFT_API Tensor lejepa(const std::vector<Tensor>& views, const Tensor& directions,
                       const dist::Group& group, LejepaOptions options = {},
                       Source where = Source::current());

}  // namespace weft::losses
