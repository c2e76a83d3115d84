#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

/// The defaults are lightly's.
struct BarlowTwinsOptions {
  /// The weight of the correlations between different features.
  double lambda = 0.005;
  /// Added to each feature's biased variance.
  double eps = 1e-5;
};

/// Barlow Twins (Zbontar et al., 2021): Σᵢ (cᵢᵢ - 1)² + λ Σᵢ≠ⱼ cᵢⱼ², where c is the correlation of
/// the features of two views, `a` and `b` [batch, features], over the global batch. Every rank gets
/// the same value. With more features than rows it never forms c, but the rows' Gram matrices.
WEFT_API Tensor barlow_twins(const Operand& a, const Tensor& b, const dist::Group& group,
                             BarlowTwinsOptions options = {});

}  // namespace weft::losses
