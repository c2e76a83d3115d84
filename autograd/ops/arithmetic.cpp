#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

Tensor binary(const char* op, const formulas::Binary& formula, const Operand& a, const Operand& b,
              Save save, Rule rule) {
  if (must_raise(a, b))
    return binary(op, formula, autocast_f32(a), autocast_f32(b), save, std::move(rule));
  return record(op, a.where(), map(op, formula, array_of(a), array_of(b)), {a, b}, save,
                std::move(rule));
}

/// The gradient of a maximum or minimum, for an input that was not chosen where it `loses`.
Tensor share_of_extreme(const Pullback& p, std::size_t index, const Tensor& loses) {
  const Tensor& g = p.gradient();
  return sum_to(where(loses, 0, where(equal(p.input(0), p.input(1)), g / 2, g)), p.shape(index));
}

}  // namespace

Operand number(const char* op, detail::Number given, const Operand& x) {
  const double value = given.value;
  if (given.integer && x.dtype() == DType::i64) {
    const Array exact = Array::number(0, DType::i64);
    *exact.data<std::int64_t>() = *given.integer;
    return {constant(exact), x.where()};
  }
  const bool fits = x.dtype() == DType::i64 ? value == std::trunc(value) && std::abs(value) < 0x1p63
                    : x.dtype() == DType::u8
                        ? value == formulas::convert<std::uint8_t>(value)
                        : x.dtype() != DType::boolean || value == 0 || value == 1;
  if (!fits) fail("{}: the number {} is no {}; convert the tensor with to()", op, value, x.dtype());
  return {constant(Array::number(value, x.dtype())), x.where()};
}

// Rule of add: da = g, db = g
Tensor operator+(const Operand& a, const Operand& b) {
  return binary("add", formulas::Add{}, a, b, Save::nothing, [](const Pullback& p) {
    return p.each([&] { return sum_to(p.gradient(), p.shape(0)); },
                  [&] { return sum_to(p.gradient(), p.shape(1)); });
  });
}

// Rule of subtract: da = g, db = -g
Tensor operator-(const Operand& a, const Operand& b) {
  return binary("subtract", formulas::Subtract{}, a, b, Save::nothing, [](const Pullback& p) {
    return p.each([&] { return sum_to(p.gradient(), p.shape(0)); },
                  [&] { return -sum_to(p.gradient(), p.shape(1)); });
  });
}

// Rule of multiply: da = g·b, db = g·a
Tensor operator*(const Operand& a, const Operand& b) {
  return binary("multiply", formulas::Multiply{}, a, b, Save::factors, [](const Pullback& p) {
    return p.each([&] { return sum_to(p.gradient() * p.input(1), p.shape(0)); },
                  [&] { return sum_to(p.gradient() * p.input(0), p.shape(1)); });
  });
}

// Rule of divide: da = g/b, db = -(g/b)·(a/b)
Tensor operator/(const Operand& a, const Operand& b) {
  const Save save = b.is_tracked() ? Save::inputs : Save::factors;
  return binary("divide", formulas::Divide{}, a, b, save, [](const Pullback& p) {
    const Tensor share = p.gradient() / p.input(1);
    return p.each([&] { return sum_to(share, p.shape(0)); },
                  [&] { return -sum_to(share * (p.input(0) / p.input(1)), p.shape(1)); });
  });
}

Tensor operator-(const Operand& x) { return detail::unary("negate", x); }

// Rule of maximum: the larger gets g
Tensor maximum(const Operand& a, const Operand& b) {
  return binary("maximum", formulas::Maximum{}, a, b, Save::inputs, [](const Pullback& p) {
    return p.each([&] { return share_of_extreme(p, 0, p.input(0) < p.input(1)); },
                  [&] { return share_of_extreme(p, 1, p.input(1) < p.input(0)); });
  });
}

// Rule of minimum: the smaller gets g
Tensor minimum(const Operand& a, const Operand& b) {
  return binary("minimum", formulas::Minimum{}, a, b, Save::inputs, [](const Pullback& p) {
    return p.each([&] { return share_of_extreme(p, 0, p.input(0) > p.input(1)); },
                  [&] { return share_of_extreme(p, 1, p.input(1) > p.input(0)); });
  });
}

// Rule of pow: da = g·b·a^(b-1), db = g·a^b·log(a)
// Where those are 0 times infinity, a base of 1 stands in and gives 0.
Tensor pow(const Operand& base, const Operand& exponent) {
  return binary("pow", formulas::Power{}, base, exponent, Save::inputs, [](const Pullback& p) {
    const Tensor a = p.input(0);
    const Tensor b = p.input(1);
    return p.each(
        [&] {
          return sum_to(
              p.gradient() * b * pow(where(equal(b, 0) & ~is_finite(1 / detach(a)), 1, a), b - 1),
              p.shape(0));
        },
        [&] {
          return sum_to(p.gradient() * pow(a, b) * log(where(equal(a, 0) & (b >= 0), 1, a)),
                        p.shape(1));
        });
  });
}

Tensor pow(const Operand& base, double exponent) {
  check_floating("pow", array_of(base));
  const Operand n = number("pow", exponent, base);
  return binary("pow", formulas::Power{}, base, n, Save::inputs, [exponent](const Pullback& p) {
    if (exponent == 0) return Contributions{zeros_like(p.gradient())};
    return Contributions{p.gradient() * (exponent * pow(p.input(0), exponent - 1))};
  });
}

Tensor pow(double base, const Operand& exponent) {
  return pow({full({}, base, like(exponent)), exponent.where()}, exponent);
}

// Rule of add_all: every term gets g
Tensor add_all(const std::vector<Tensor>& terms, Source where) {
  if (terms.empty()) fail("add_all: needs at least one tensor");
  if (must_raise(terms)) return add_all(autocast_f32(terms, where), where);
  Array total = array_of(terms.front());
  for (std::size_t i = 1; i < terms.size(); ++i) {
    if (terms[i].shape() != total.shape()) {
      fail("add_all: shapes must agree, got {} and {}", total.shape(), terms[i].shape());
    }
    total = map("add_all", formulas::Add{}, total, array_of(terms[i]));
  }
  return record(
      "add_all", where, total, terms, Save::nothing,
      [count = terms.size()](const Pullback& p) { return Contributions(count, p.gradient()); });
}

Tensor operator+(const Operand& a, detail::Number b) { return a + number("add", b, a); }
Tensor operator-(const Operand& a, detail::Number b) { return a - number("subtract", b, a); }
Tensor operator*(const Operand& a, detail::Number b) { return a * number("multiply", b, a); }
Tensor operator/(const Operand& a, detail::Number b) { return a / number("divide", b, a); }
Tensor operator+(detail::Number a, const Operand& b) { return number("add", a, b) + b; }
Tensor operator-(detail::Number a, const Operand& b) { return number("subtract", a, b) - b; }
Tensor operator*(detail::Number a, const Operand& b) { return number("multiply", a, b) * b; }
Tensor operator/(detail::Number a, const Operand& b) { return number("divide", a, b) / b; }

}  // namespace weft
