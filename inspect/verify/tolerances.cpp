#include "inspect/verify/tolerances.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

namespace weft::inspect {
namespace {

/// Rounding now and then takes an activation across a kink, such as ReLU's, which changes that
/// step's gradient by far more than its own size. A fault shows in step after step.
struct Tolerance {
  double usual;  ///< for most steps
  double rare;   ///< for any step
  double floor;  ///< the part of `Measurement::total` that a smaller tensor is measured against
};

Tolerance tolerance_for(const Measurement& m) {
  if (m.precision == Precision::f64)
    return {1e-9, 1e-9, m.quantity == Quantity::update ? 1e-5 : 1e-2};
  const bool is_bf16 = m.precision == Precision::bf16;
  switch (m.quantity) {
    case Quantity::gradient:
      return is_bf16 ? Tolerance{2e-2, 0.2, 0.1} : Tolerance{3e-5, 2e-2, 1e-2};
    case Quantity::gradient_norm:  // noise hardly changes it, so it shows a wrong factor
      return {0.2, 0.2, 0};
    case Quantity::buffer:
      return is_bf16 ? Tolerance{2e-2, 2e-2, 1e-3} : Tolerance{1e-4, 1e-4, 1e-3};
    case Quantity::update: return {1e-3, 1e-3, 3e-4};
    default: return {1e-4, 1e-4, 1e-3};
  }
}

double scale_of(const Measurement& m) {
  return std::max({m.size, tolerance_for(m).floor * m.total, 1e-300});
}

/// One tensor through the steps.
using Series = std::tuple<int, Quantity, std::string>;
Series series_of(const Measurement& m) { return {m.optimizer, m.quantity, m.key}; }

/// What the perturbed run shows of a program's sensitivity to rounding.
class Noise {
 public:
  explicit Noise(const std::vector<Measurement>& perturbed) {
    std::map<std::pair<int, Quantity>, double> totals;
    for (const Measurement& m : perturbed) {
      double& total = totals[{m.step, m.quantity}];
      total = std::hypot(total, m.difference);
    }
    for (const Measurement& m : perturbed) {
      const double total = totals[{m.step, m.quantity}];
      const bool is_computed = m.quantity == Quantity::gradient || m.quantity == Quantity::buffer;
      if (is_computed && total > 0 && m.total > 0)
        samples_[series_of(m)].push_back({m.difference / m.total, total / m.total});
    }
  }

  /// The least and the most that it may add to the relative error, going by each perturbed step.
  std::pair<double, double> allowance(const Measurement& m) const {
    const auto found = samples_.find(series_of(m));
    if (found == samples_.end()) return {0, 0};
    std::vector<double> errors;
    // A small tensor's own noise is a poor estimate, so it also gets that of all tensors.
    const Tolerance tolerance = tolerance_for(m);
    const double shared_limit =
        m.elements < 64 ? INFINITY : std::max(tolerance.usual / 2, tolerance.rare / 20);
    for (const Sample& sample : found->second) {
      errors.push_back(margin * std::max(sample.own * m.total / scale_of(m),
                                         std::min(sample.all, shared_limit)));
    }
    const auto [least, most] = std::ranges::minmax(errors);
    return {least, most};
  }

 private:
  static constexpr double margin = 3;

  /// One tensor's difference and that of them all, over `Measurement::total`.
  struct Sample {
    double own;
    double all;
  };
  std::map<Series, std::vector<Sample>> samples_;
};

}  // namespace

double perturbation(Precision precision) {
  if (precision == Precision::f64) return 1e-15;
  return precision == Precision::f32 ? 1e-6 : 1e-4;
}

double relative_error(const Measurement& measurement) {
  return measurement.difference / scale_of(measurement);
}

std::optional<Measurement> first_fault(const std::vector<Measurement>& measurements,
                                       const std::vector<Measurement>& perturbed) {
  const Noise noise(perturbed);
  // One kink in the perturbed run must not excuse an error in every step.
  const auto is_unusual = [&](const Measurement& m) {
    const Tolerance tolerance = tolerance_for(m);
    const auto [least, most] = noise.allowance(m);
    return relative_error(m) >
           std::min(tolerance.usual + most, std::max(tolerance.usual, tolerance.rare / 2) + least);
  };
  std::map<std::pair<Series, int>, int> majority;  // of the unusual steps over the others
  for (const Measurement& m : measurements)
    majority[{series_of(m), m.rank}] += is_unusual(m) ? 1 : -1;
  for (const Measurement& m : measurements) {
    if (m.quantity == Quantity::structure ||
        relative_error(m) > tolerance_for(m).rare + noise.allowance(m).second ||
        (is_unusual(m) && majority[{series_of(m), m.rank}] > 0))
      return m;
  }
  return std::nullopt;
}

bool is_too_large_to_excuse(const Measurement& measurement) {
  // A tensor that should be zero may be all noise, so only the larger ones count.
  if (measurement.quantity != Quantity::gradient || measurement.size < measurement.total / 50)
    return false;
  constexpr std::array limits{1e-6, 0.1, 0.9};  // by precision
  return relative_error(measurement) > limits[static_cast<int>(measurement.precision)];
}

}  // namespace weft::inspect
