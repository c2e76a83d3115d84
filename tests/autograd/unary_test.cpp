// The functions of one element, against the C++ library and finite differences. A row here is all
// the test that a new one needs.
#include <numbers>
#include <set>

#include "tensor/kernels/unary.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

struct Row {
  std::string name;
  double (*expected)(double);
  double low = -3;  // of its domain
  double high = 3;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

const std::vector<Row> rows{
    {"square", [](double x) { return x * x; }},
    {"sqrt", [](double x) { return std::sqrt(x); }, 0.1},
    {"rsqrt", [](double x) { return std::pow(x, -0.5); }, 0.1},
    {"exp", [](double x) { return std::exp(x); }},
    {"expm1", [](double x) { return std::exp(x) - 1; }},
    {"log", [](double x) { return std::log(x); }, 0.1},
    {"log1p", [](double x) { return std::log(1 + x); }, -0.9},
    {"sin", [](double x) { return std::sin(x); }},
    {"cos", [](double x) { return std::cos(x); }},
    {"tanh", [](double x) { return std::tanh(x); }},
    {"erf", [](double x) { return std::erf(x); }},
    {"abs", [](double x) { return std::abs(x); }},
    {"relu", [](double x) { return std::max(x, 0.0); }},
    {"sigmoid", logistic},
    {"softplus", [](double x) { return std::log(1 + std::exp(x)); }},
    {"silu", [](double x) { return x * logistic(x); }},
    {"gelu", [](double x) { return x * cdf(x); }},
    {"gelu_derivative",
     [](double x) { return cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }},
    {"negate", [](double x) { return -x; }},
    {"sign", [](double x) { return std::copysign(1, x); }},
    {"floor", [](double x) { return std::floor(x); }},
    {"ceil", [](double x) { return std::ceil(x); }},
    {"round", [](double x) { return std::round(x); }},
};

/// Evenly spaced, and on no whole number or half, where some have a kink.
Tensor points_of(const Row& row) {
  return linspace(row.low + 0.013, row.high - 0.017, 24, f64).to(device());
}

}  // namespace

TEST_CASE("every function of one element has a row") {
  std::set<std::string> names{"clamp"};  // which has attributes, and is in the op table
  for (const Row& row : rows) names.insert(row.name);
  [&]<class... F>(const std::variant<F...>& /*list*/) {
    CHECK(names == std::set<std::string>{F::name...});
  }(formulas::Unary());
}

TEST_CASE("every function of one element has the right values, in each dtype and layout") {
  for (const Row& row : rows) {
    for (const auto& [dtype, tolerance] :
         {std::pair{DType::f64, 1e-11}, {DType::f32, 2e-5}, {DType::bf16, 0x1p-8}}) {
      INFO(row.name, " in ", dtype);
      const Tensor matrix = reshape(points_of(row).to(dtype), {4, 6});
      for (const Tensor& x :
           {matrix, slice(transpose(matrix, 0, 1), 0, 1, 5), slice(matrix, 0, 0, 0)}) {
        Values expected = values(x);
        std::ranges::transform(expected, expected.begin(), row.expected);
        CHECK(gap(values(detail::unary(row.name, x)), expected) < tolerance);
      }
    }
  }
}

TEST_CASE("every function of one element agrees with finite differences, to the second order") {
  for (const Row& row : rows) {
    INFO(row.name);
    const auto function = [&](const std::vector<Tensor>& x) {
      return detail::unary(row.name, x[0]);
    };
    const auto derivative = [&](const std::vector<Tensor>& x) {
      return vjp(function(x), x[0], {.differentiable = true})[x[0]];
    };
    CHECK(check_gradients(function, {points_of(row)}).gap < 1e-6);
    CHECK(check_gradients(derivative, {points_of(row)}).gap < 1e-6);
  }
}

}  // namespace weft::test
