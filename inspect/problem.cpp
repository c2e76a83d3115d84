#include "inspect/problem.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <cfloat>
#include <cmath>

#include "inspect/cursor.h"
#include "tensor/fail.h"

namespace weft::inspect {

Problem::Problem(const std::string& expression, const std::vector<std::string>& values, int ranks)
    : expression_(expression), ranks_(ranks) {
  for (const std::string& text : values) {
    const Assignment given(text, ranks);
    if (std::ranges::count(unknowns_, given.name, &Unknown::name) > 0)
      fail_at(text, 0, fmt::format("{} has a value already", given.name));
    for (int rank = 0; const Tensor& value : given.values) {
      const bool is_shared = given.values.size() == 1;
      unknowns_.push_back({given.name, value, is_shared ? std::nullopt : std::optional(rank++)});
    }
  }
  total({});
  for (const std::string& text : values) {
    if (const std::string name = Assignment(text, ranks).name; !expression_.uses(name))
      fail_at(text, 0, fmt::format("the expression has no variable {}", name));
  }
  if (unknowns_.empty()) fail_at(expression, 0, "there is no variable to differentiate for");
}

std::string Problem::Unknown::label() const {
  return owner ? fmt::format("{} on rank {}", name, *owner) : name;
}

std::int64_t Problem::size() const {
  std::int64_t elements = 0;
  for (const Unknown& unknown : unknowns_) elements += unknown.value.size();
  return elements;
}

double Problem::total(const std::vector<Nudge>& nudges) const {
  std::vector<Bindings> all(ranks_);
  for (std::size_t i = 0; i < unknowns_.size(); ++i) {
    const Unknown& unknown = unknowns_[i];
    std::vector<double> elements = unknown.value.to_vector<double>();
    for (const Nudge& nudge : nudges) {
      if (nudge.unknown == i) elements[nudge.element] += nudge.by;
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      if (unknown.is_on(rank)) all[rank][unknown.name] = tensor(elements, unknown.value.shape());
    }
  }
  double total = 0;
  for (const Tensor& result : expression_.evaluate(all, {})) total += sum(result).item<double>();
  return total;
}

/// In proportion to the element, so that it stays on its side of 0, where many functions end.
double Problem::step_for(std::size_t unknown, std::int64_t element, double share) const {
  const double size = std::abs(unknowns_[unknown].value.to_vector<double>()[element]);
  return share * (size == 0 ? 1 : size);
}

// (f(x + h) - f(x - h)) / 2h
Problem::Estimate Problem::gradient(std::size_t unknown) const {
  const Unknown& x = unknowns_[unknown];
  std::vector<double> slopes;
  double rounding = 0;
  for (std::int64_t i = 0; i < x.value.size(); ++i) {
    const double h = step_for(unknown, i, 1e-6);
    const double above = total({{unknown, i, h}});
    slopes.push_back(scale_of(x) * (above - total({{unknown, i, -h}})) / (2 * h));
    rounding = std::max(rounding, 8 * DBL_EPSILON * std::abs(above) / h);
  }
  return {tensor(slopes, x.value.shape()), rounding};
}

// The same difference of two such differences.
Problem::Estimate Problem::second_derivative(std::size_t unknown, std::size_t by) const {
  const Unknown& x = unknowns_[unknown];
  const Unknown& y = unknowns_[by];
  std::vector<double> slopes;
  double rounding = 0;
  for (std::int64_t i = 0; i < x.value.size(); ++i) {
    for (std::int64_t j = 0; j < y.value.size(); ++j) {
      const double h = step_for(unknown, i, 1e-4);
      const double k = step_for(by, j, 1e-4);
      const auto at = [&](double dx, double dy) { return total({{unknown, i, dx}, {by, j, dy}}); };
      const double corner = at(h, k);
      slopes.push_back(scale_of(x) * (corner - at(h, -k) - at(-h, k) + at(-h, -k)) / (4 * h * k));
      rounding = std::max(rounding, 8 * DBL_EPSILON * std::abs(corner) / (h * k));
    }
  }
  return {tensor(slopes, joined(x.value.shape(), y.value.shape())), rounding};
}

Shape joined(Shape first, const Shape& second) {
  for (const std::int64_t size : second) first.push_back(size);
  return first;
}

}  // namespace weft::inspect
