#include "training/classify/lbfgs.h"

#include <cmath>
#include <deque>
#include <numeric>
#include <optional>

namespace weft::training {
namespace {

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double length(const Vector& a) { return std::sqrt(dot(a, a)); }

/// a + factor · b.
Vector plus(Vector a, double factor, const Vector& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

/// A past step, the change in the gradient over it, and their dot product.
struct Secant {
  Vector step;
  Vector change;
  double curvature;
};

/// The two-loop recursion: the gradient times the inverse Hessian that the secants estimate.
Vector newton_step(Vector v, const std::deque<Secant>& history) {
  Vector factors(history.size());
  for (std::size_t i = history.size(); i-- > 0;) {
    factors[i] = dot(history[i].step, v) / history[i].curvature;
    v = plus(std::move(v), -factors[i], history[i].change);
  }
  const double scale = history.empty() ? 1 / length(v)
                                       : history.back().curvature /
                                             dot(history.back().change, history.back().change);
  for (double& element : v) element *= scale;
  for (std::size_t i = 0; i < history.size(); ++i) {
    const double excess = dot(history[i].change, v) / history[i].curvature;
    v = plus(std::move(v), factors[i] - excess, history[i].step);
  }
  return v;
}

/// A backtracking line search against `step`, with Armijo's condition.
std::optional<Evaluated> descend(const std::function<Evaluated(const Vector&)>& function,
                                 const Evaluated& from, const Vector& step) {
  const double expected = dot(from.gradient, step);
  for (int halvings = 0; halvings < 30; ++halvings) {
    const double fraction = std::ldexp(1.0, -halvings);
    Evaluated to = function(plus(from.x, -fraction, step));
    if (to.value < from.value - 1e-4 * fraction * expected) return to;
  }
  return std::nullopt;
}

}  // namespace

bool minimize(const std::function<Evaluated(const Vector&)>& function, Vector& x,
              double tolerance) {
  constexpr int most_iterations = 5000;
  constexpr std::size_t most_secants = 10;
  std::deque<Secant> history;
  Evaluated now = function(x);
  for (int iteration = 0; iteration < most_iterations; ++iteration) {
    if (length(now.gradient) <= tolerance * length(x)) return true;
    std::optional<Evaluated> next = descend(function, now, newton_step(now.gradient, history));
    if (!next) return true;
    Secant secant{plus(next->x, -1, x), plus(next->gradient, -1, now.gradient), 0};
    secant.curvature = dot(secant.step, secant.change);
    if (secant.curvature > 0) history.push_back(std::move(secant));
    if (history.size() > most_secants) history.pop_front();
    now = std::move(*next);
    x = now.x;
  }
  return false;
}

}  // namespace weft::training
