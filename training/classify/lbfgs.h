// L-BFGS (Liu and Nocedal, 1989), for smooth and strictly convex functions. It runs on the host in
// a fixed order, so ranks that see the same values take the same steps.
#pragma once

#include <functional>
#include <vector>

namespace weft::training {

/// A function's value and gradient at the point `x`.
struct Evaluated {
  std::vector<double> x;
  double value;
  std::vector<double> gradient;
};

/// Moves `x` until ‖gradient‖ ≤ `tolerance` · ‖x‖, or until rounding hides any further decrease.
/// Returns false if it reaches its limit of iterations first.
bool minimize(const std::function<Evaluated(const std::vector<double>&)>& function,
              std::vector<double>& x, double tolerance);

}  // namespace weft::training
