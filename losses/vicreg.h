#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

/// The weights of the three terms. The defaults are lightly's.
struct VicregOptions {
  double invariance = 25;
  double variance = 25;
  double covariance = 1;
  /// Added to each feature's unbiased variance.
  double eps = 1e-4;
};

/// VICReg (Bardes, Ponce and LeCun, 2022) of two views [batch, features], over the global batch:
/// their mean squared difference, the mean of max(0, 1 - std) over views and features, and
/// for each view Σᵢ≠ⱼ covarianceᵢⱼ² / features.
WEFT_API Tensor vicreg(const Operand& a, const Tensor& b, const dist::Group& group,
                       VicregOptions options = {});

}  // namespace weft::losses
