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
  Tensor (*function)(const Operand&);
  double (*expected)(double);
  double low = -3;  // of its domain
  double high = 3;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

const std::vector<Row> rows{
    {"square", weft::square, [](double x) { return x * x; }},
    {"sqrt", weft::sqrt, [](double x) { return std::sqrt(x); }, 0.1},
    {"rsqrt", weft::rsqrt, [](double x) { return std::pow(x, -0.5); }, 0.1},
    {"exp", weft::exp, [](double x) { return std::exp(x); }},
    {"expm1", weft::expm1, [](double x) { return std::exp(x) - 1; }},
    {"log", weft::log, [](double x) { return std::log(x); }, 0.1},
    {"log1p", weft::log1p, [](double x) { return std::log(1 + x); }, -0.9},
    {"sin", weft::sin, [](double x) { return std::sin(x); }},
    {"cos", weft::cos, [](double x) { return std::cos(x); }},
    {"tanh", weft::tanh, [](double x) { return std::tanh(x); }},
    {"erf", weft::erf, [](double x) { return std::erf(x); }},
    {"abs", weft::abs, [](double x) { return std::abs(x); }},
    {"relu", weft::relu, [](double x) { return std::max(x, 0.0); }},
    {"sigmoid", weft::sigmoid, logistic},
    {"softplus", weft::softplus, [](double x) { return std::log(1 + std::exp(x)); }},
    {"silu", weft::silu, [](double x) { return x * logistic(x); }},
    {"gelu", [](const Operand& x) { return gelu(x); }, [](double x) { return x * cdf(x); }},
    {"gelu_derivative", [](const Operand& x) { return detail::unary("gelu_derivative", x); },
     [](double x) { return cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }},
    {"negate", [](const Operand& x) { return -x; }, [](double x) { return -x; }},
    {"sign", weft::sign, [](double x) { return std::copysign(1, x); }},
    {"floor", weft::floor, [](double x) { return std::floor(x); }},
    {"ceil", weft::ceil, [](double x) { return std::ceil(x); }},
    {"round", weft::round, [](double x) { return std::round(x); }},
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
        CHECK(gap(values(row.function(x)), expected) < tolerance);
      }
    }
  }
}

TEST_CASE("every function of one element agrees with finite differences, to the second order") {
  for (const Row& row : rows) {
    INFO(row.name);
    const auto function = [&](const std::vector<Tensor>& x) { return row.function(x[0]); };
    const auto derivative = [&](const std::vector<Tensor>& x) {
      return vjp(function(x), x[0], {.differentiable = true})[x[0]];
    };
    CHECK(check_gradients(function, {points_of(row)}).gap < 1e-6);
    CHECK(check_gradients(derivative, {points_of(row)}).gap < 1e-6);
  }
}

}  // namespace weft::test
