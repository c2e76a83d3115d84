// The formulas of elementwise ops and reductions, for every backend.
// To add one, write its struct and name it in `Unary`, `Binary` or `Reduction`.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <variant>

#include "tensor/portable.h"

namespace weft::formulas {

using std::erf;
using std::exp;
using std::log;
using std::sqrt;
using std::tanh;

/// A formula for floating-point numbers only. The others take integers too.
struct Floating {};
/// A formula that no compiler vectorises. The CPU calls it with a whole vector of numbers, so it
/// must not branch.
struct Transcendental : Floating {};

/// A binary formula whose result is a bool.
struct Predicate {};

/// A constant in the precision of `x`, which is a number or a vector of them.
template <class X>
WEFT_PORTABLE auto as_in(const X& /*x*/, double value) {
  if constexpr (std::is_arithmetic_v<X>) {
    return static_cast<X>(value);
  } else {
    return static_cast<typename X::Scalar>(value);
  }
}

/// Unlike std::isnan, it leaves an integer an integer.
WEFT_PORTABLE bool is_nan(auto x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// A cast that is defined for every value: to an integer it truncates, saturates, and takes NaN
/// to 0.
template <class To, class From>
WEFT_PORTABLE To convert(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To low = std::numeric_limits<To>::lowest();
    constexpr To high = std::numeric_limits<To>::max();
    if (is_nan(x)) return 0;
    if (x <= static_cast<From>(low)) return low;
    return x >= static_cast<From>(high) ? high : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

struct Negate {
  WEFT_PORTABLE auto operator()(auto x) const { return -x; }
};
struct Square {
  WEFT_PORTABLE auto operator()(auto x) const { return x * x; }
};
struct Relu {  // NaN stays NaN
  WEFT_PORTABLE auto operator()(auto x) const { return x <= 0 ? 0 : x; }
};
struct Sqrt : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return sqrt(x); }
};
struct Exp : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return exp(x); }
};
struct Log : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return log(x); }
};
struct Tanh : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return tanh(x); }
};

struct Abs {
  WEFT_PORTABLE auto operator()(auto x) const { return x <= 0 ? 0 - x : x; }
};
struct Sign {
  WEFT_PORTABLE auto operator()(auto x) const { return decltype(x)(int{x > 0} - int{0 > +x}); }
};
struct Floor : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::floor(x); }
};
struct Ceil : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::ceil(x); }
};
struct Round : Floating {  // halves go to the even neighbour
  WEFT_PORTABLE auto operator()(auto x) const { return std::nearbyint(x); }
};
struct Rsqrt : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return 1 / sqrt(x); }
};
struct Sin : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::sin(x); }
};
struct Cos : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::cos(x); }
};
struct Expm1 : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::expm1(x); }
};
struct Log1p : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return std::log1p(x); }
};
struct Softplus : Floating {
  WEFT_PORTABLE auto operator()(auto x) const { return Relu{}(x) + std::log1p(exp(-Abs{}(x))); }
};
struct Erf : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return erf(x); }
};
struct Sigmoid : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return as_in(x, 1) / (exp(-x) + as_in(x, 1)); }
};
struct Silu : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return x * Sigmoid{}(x); }
};
/// Φ, the standard normal distribution's.
WEFT_PORTABLE auto normal_below(auto x) {
  return (erf(x * as_in(x, std::numbers::sqrt2 / 2)) + as_in(x, 1)) * as_in(x, 0.5);
}
/// φ(0).
constexpr double normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
struct Gelu : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const { return x * normal_below(x); }
};
struct GeluSlope : Transcendental {
  WEFT_PORTABLE auto operator()(auto x) const {
    return normal_below(x) + x * exp(x * x * as_in(x, -0.5)) * as_in(x, normal_peak);
  }
};
struct Clamp {  // NaN stays NaN
  double low;
  double high;

  template <class T>
  WEFT_PORTABLE T operator()(T x) const {
    const T raised = x < convert<T>(low) ? convert<T>(low) : x;
    return raised > convert<T>(high) ? convert<T>(high) : raised;
  }
};

/// From a step's number to its rate; `optim::WarmupCosine` explains the fields.
struct WarmupCosine : Floating {
  double lr;
  double steps;
  double warmup_steps;
  double final_lr;

  WEFT_PORTABLE double operator()(double step) const {
    if (step >= steps) return final_lr;
    if (step < warmup_steps) return lr * (step + 1) / warmup_steps;
    const double progress = (step - warmup_steps) / (steps - warmup_steps);
    return final_lr + (lr - final_lr) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
};

using Unary = std::variant<Negate, Square, Relu, Sqrt, Exp, Log, Tanh, Abs, Sign, Floor, Ceil,
                           Round, Rsqrt, Sin, Cos, Expm1, Log1p, Softplus, Erf, Sigmoid, Silu, Gelu,
                           GeluSlope, Clamp, WarmupCosine>;

struct Add {
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a + b; }
};
struct AddRelu : Floating {
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return Relu{}(a + b); }
};
struct Subtract {
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a - b; }
};
struct Multiply {
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a * b; }
};
struct Divide : Floating {
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a / b; }
};
struct Maximum {  // NaN wins
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a > b || is_nan(a) ? a : b; }
};
struct Minimum {  // likewise
  WEFT_PORTABLE auto operator()(auto a, auto b) const { return a < b || is_nan(a) ? a : b; }
};
/// Small whole exponents multiply, since CUDA's pow is inexact even for pow(-3, 1).
struct Power : Floating {
  WEFT_PORTABLE auto operator()(auto a, auto b) const -> decltype(std::pow(a, b)) {
    const auto factors = Abs{}(b);
    if (factors > 4 || factors != std::floor(factors)) return std::pow(a, b);
    decltype(std::pow(a, b)) product = 1;
    for (int i = 0; i < static_cast<int>(factors); ++i) product *= a;
    return b < 0 ? 1 / product : product;
  }
};
struct Less : Predicate {
  WEFT_PORTABLE bool operator()(auto a, auto b) const { return a < b; }
};
struct LessEqual : Predicate {
  WEFT_PORTABLE bool operator()(auto a, auto b) const { return a <= b; }
};
struct Equal : Predicate {
  WEFT_PORTABLE bool operator()(auto a, auto b) const { return a == b; }
};
struct NotEqual : Predicate {
  WEFT_PORTABLE bool operator()(auto a, auto b) const { return a != b; }
};
struct WherePositive : Floating {
  WEFT_PORTABLE auto operator()(auto x, auto gate) const { return gate <= 0 ? 0 : x; }
};

/// Whether an optimizer can step at this rate.
WEFT_PORTABLE bool is_rate(auto rate) { return rate >= 0 && std::isfinite(rate); }

struct CountStep : Floating {
  WEFT_PORTABLE auto operator()(auto steps, auto rate) const {
    return is_rate(rate) ? steps + 1 : steps;
  }
};

using Binary = std::variant<Add, AddRelu, Subtract, Multiply, Divide, Maximum, Minimum, Power, Less,
                            LessEqual, Equal, NotEqual, WherePositive, CountStep>;

template <class Formula, class T>
using ResultOf = std::conditional_t<std::is_base_of_v<Predicate, Formula>, bool, T>;

// A reduction folds each element's `term` with `Combine`, in any order, starting from `start`.
// Backends do so in f64 or i64, which keeps long f32 sums accurate.

struct Sum {
  using Combine = Add;
  template <class T>
  static constexpr T start = 0;
  WEFT_PORTABLE static auto term(auto x) { return x; }
};
struct SumOfSquares : Sum {
  WEFT_PORTABLE static auto term(auto x) { return x * x; }
};
struct Max {
  using Combine = Maximum;
  template <class T>
  static constexpr T start = std::is_integral_v<T> ? std::numeric_limits<T>::lowest()
                                                   : -std::numeric_limits<T>::infinity();
  WEFT_PORTABLE static auto term(auto x) { return x; }
};
struct Min {
  using Combine = Minimum;
  template <class T>
  static constexpr T start =
      std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();
  WEFT_PORTABLE static auto term(auto x) { return x; }
};

using Reduction = std::variant<Sum, SumOfSquares, Max, Min>;

template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;

/// The order of a sort. NaN is larger than any number.
struct Order {
  bool descending;

  WEFT_PORTABLE bool operator()(auto a, auto b) const {
    return descending ? is_below(b, a) : is_below(a, b);
  }
  WEFT_PORTABLE static bool is_below(auto a, auto b) { return a < b || (is_nan(b) && !is_nan(a)); }
};

}  // namespace weft::formulas
