#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

// Rule of add: da = g, db = g
struct Add {
  Traits traits() const { return elementwise("add", Save::nothing, Linearity::sum); }
  Array forward(Arrays in) const { return map("add", formulas::Add{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    return p.each([&] { return sum_to(p.gradient(), p.shape(0)); },
                  [&] { return sum_to(p.gradient(), p.shape(1)); });
  }
};

// Under autocast, f32 plus bf16 of the same shape in one pass, as in a transformer's residual add.
// Rule of mixed_add: da = g, db = g rounded to bf16
struct MixedAdd {
  Traits traits() const {
    return {.name = "mixed_add",
            .autocast = Autocast::none,
            .is_elementwise = true,
            .linearity = Linearity::sum};
  }
  Array forward(Arrays in) const {
    const Dims order = row_major(in[0].ndim());
    if (in[0].shape() != in[1].shape() || !in[0].is_laid_out(order) || !in[1].is_laid_out(order))
      return map("add", formulas::Add{}, in[0], widened(in[1]));
    Array sum = Array::empty_like(in[0]);
    backend(sum.device()).add_mixed(in[0], in[1], sum);
    return sum;
  }
  Contributions backward(const Pullback& p) const {
    return p.each([&] { return sum_to(p.gradient(), p.shape(0)); },
                  [&] { return sum_to(p.gradient(), p.shape(1)).to(DType::bf16); });
  }
  static bool suits(const Tensor& a, const Tensor& b) {
    return b.dtype() == DType::bf16 && a.dtype() == DType::f32 && MixedPrecision::is_on() &&
           a.ndim() > 0 && a.shape() == b.shape() && a.device() == b.device() &&
           has_fused(a.device(), Fused::mixed_precision);
  }
};

// Rule of subtract: da = g, db = -g
struct Subtract {
  Traits traits() const { return elementwise("subtract", Save::nothing, Linearity::sum); }
  Array forward(Arrays in) const { return map("subtract", formulas::Subtract{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    return p.each([&] { return sum_to(p.gradient(), p.shape(0)); },
                  [&] { return -sum_to(p.gradient(), p.shape(1)); });
  }
};

// Rule of multiply: da = g·b, db = g·a
struct Multiply {
  Traits traits() const { return elementwise("multiply", Save::factors, Linearity::product); }
  Array forward(Arrays in) const { return map("multiply", formulas::Multiply{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    return p.each([&] { return sum_to(p.gradient() * p.input(1), p.shape(0)); },
                  [&] { return sum_to(p.gradient() * p.input(0), p.shape(1)); });
  }
  static Tensor jvp(const Pushforward& p) { return p.bilinear(); }
};

// Rule of divide: da = g/b, db = -(g/b)·(a/b)
struct Divide {
  Linearity linearity = Linearity::quotient;
  Traits traits() const { return elementwise("divide", Save::quotient, linearity); }
  Array forward(Arrays in) const { return map("divide", formulas::Divide{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    const Tensor quotient = p.gradient() / p.input(1);
    return p.each([&] { return sum_to(quotient, p.shape(0)); },
                  [&] { return -sum_to(quotient * (p.input(0) / p.input(1)), p.shape(1)); });
  }
  Tensor jvp(const Pushforward& p) const {
    if (!p.tangent(1).defined()) return apply(*this, p.tangent(0), p.input(1));
    const Tensor by_divisor = p.input(0) / p.input(1) * p.tangent(1);
    return (p.tangent(0).defined() ? p.tangent(0) - by_divisor : -by_divisor) / p.input(1);
  }
};

// Rule of maximum: the larger gets g
// Rule of minimum: the smaller gets g
struct Extreme {
  bool is_maximum;
  Traits traits() const { return elementwise(is_maximum ? "maximum" : "minimum", Save::inputs); }
  Array forward(Arrays in) const {
    return is_maximum ? map("maximum", formulas::Maximum{}, in[0], in[1])
                      : map("minimum", formulas::Minimum{}, in[0], in[1]);
  }
  Contributions backward(const Pullback& p) const {
    const Tensor& g = p.gradient();
    const auto to_input = [&](std::size_t index) {
      const Tensor own = p.input(index);
      const Tensor other = p.input(1 - index);
      const Tensor loses = is_maximum ? own < other : own > other;
      return sum_to(where(loses, 0, where(equal(own, other), g / 2, g)), own.shape());
    };
    return p.each([&] { return to_input(0); }, [&] { return to_input(1); });
  }
};

// Rule of pow: da = g·b·a^(b-1), db = g·y·log(a)
// Where those are 0 times infinity, a base of 1 stands in and gives 0.
struct Power {
  std::optional<double> exponent = {};  // if it is a number
  Traits traits() const { return elementwise("pow", exponent ? Save::inputs : Save::everything); }
  Array forward(Arrays in) const { return map("pow", formulas::Power{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    const Tensor& g = p.gradient();
    const Tensor a = p.input(0);
    const Tensor b = p.input(1);
    if (exponent) return {*exponent == 0 ? zeros_like(g) : g * (*exponent * pow(a, *exponent - 1))};
    return p.each(
        [&] {
          const Tensor base = where(equal(b, 0) & ~is_finite(1 / detach(a)), 1, a);
          return sum_to(g * b * pow(base, b - 1), a.shape());
        },
        [&] {
          const Tensor base = where(equal(a, 0) & (b >= 0), 1, a);
          return sum_to(g * p.output() * log(base), b.shape());
        });
  }
};

// Rule of atan2: da = g·b/(a² + b²), db = -g·a/(a² + b²)
struct Atan2 {
  Traits traits() const { return elementwise("atan2", Save::inputs); }
  Array forward(Arrays in) const { return map("atan2", formulas::Atan2{}, in[0], in[1]); }
  Contributions backward(const Pullback& p) const {
    const Tensor squares = square(p.input(0)) + square(p.input(1));
    const Tensor scaled = p.gradient() / where(equal(squares, 0), 1, squares);
    return p.each([&] { return sum_to(scaled * p.input(1), p.shape(0)); },
                  [&] { return -sum_to(scaled * p.input(0), p.shape(1)); });
  }
};

// Rule of add_all: every term gets g
struct AddAll {
  Traits traits() const { return elementwise("add_all", Save::nothing, Linearity::sum); }
  Array forward(Arrays in) const {
    Array total = in[0];
    for (std::size_t i = 1; i < in.size(); ++i) {
      if (in[i].shape() != total.shape())
        fail("add_all: shapes must agree, got {} and {}", total.shape(), in[i].shape());
      total = map("add_all", formulas::Add{}, total, in[i]);
    }
    return total;
  }
  Contributions backward(const Pullback& p) const { return {p.input_count(), p.gradient()}; }
};

}  // namespace

const Tensor& rebindable(const char* op, const Tensor& x) {
  if (!x.is_variable()) return x;
  fail(
      "{}: makes a new value, which would leave the variable of shape {} as it is; write a "
      "variable with assign(variable, value), or start from a value, such as 1 * variable",
      op, x.shape());
}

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

Tensor operator+(const Operand& a, const Operand& b) {
  return MixedAdd::suits(a, b) ? apply(MixedAdd{}, a, b) : apply(Add{}, a, b);
}
Tensor operator-(const Operand& a, const Operand& b) { return apply(Subtract{}, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return apply(Multiply{}, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return apply(Divide{}, a, b); }
Tensor operator-(const Operand& x) { return detail::unary("negate", x); }
Tensor maximum(const Operand& a, const Operand& b) { return apply(Extreme{true}, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return apply(Extreme{false}, a, b); }
Tensor pow(const Operand& base, const Operand& exponent) { return apply(Power{}, base, exponent); }

Tensor atan2(const Operand& y, const Operand& x) { return apply(Atan2{}, y, x); }

Tensor pow(const Operand& base, double exponent) {
  check_floating("pow", meta_of(base));
  if (exponent == 2) return square(base);
  if (std::abs(exponent) == 0.5) return exponent > 0 ? sqrt(base) : rsqrt(base);
  return apply(Power{exponent}, base, number("pow", exponent, base));
}

Tensor pow(double base, const Operand& exponent) {
  return pow({full({}, base, like(exponent)), exponent.where()}, exponent);
}

Tensor mean_from(const Operand& total, const Tensor& count, bool over_batch) {
  return apply(Divide{over_batch ? Linearity::batch_mean : Linearity::mean}, total, count);
}

Tensor mean_from(const Operand& total, double count, bool over_batch) {
  return mean_from(total, number("mean", count, total), over_batch);
}

Tensor add_all(const std::vector<Tensor>& terms, Source where) {
  if (terms.empty()) fail("add_all: needs at least one tensor");
  return apply(AddAll{}, where, terms);
}

Tensor operator+(const Operand& a, detail::Number b) { return a + number("add", b, a); }
Tensor operator-(const Operand& a, detail::Number b) { return a - number("subtract", b, a); }
Tensor operator*(const Operand& a, detail::Number b) { return a * number("multiply", b, a); }
Tensor operator/(const Operand& a, detail::Number b) { return a / number("divide", b, a); }
Tensor operator+(detail::Number a, const Operand& b) { return number("add", a, b) + b; }
Tensor operator-(detail::Number a, const Operand& b) { return number("subtract", a, b) - b; }
Tensor operator*(detail::Number a, const Operand& b) { return number("multiply", a, b) * b; }
Tensor operator/(detail::Number a, const Operand& b) { return number("divide", a, b) / b; }

Tensor& operator+=(Tensor& x, const Operand& y) {
  return x = Operand(rebindable("+=", x), y.where()) + y;
}
Tensor& operator-=(Tensor& x, const Operand& y) {
  return x = Operand(rebindable("-=", x), y.where()) - y;
}
Tensor& operator*=(Tensor& x, const Operand& y) {
  return x = Operand(rebindable("*=", x), y.where()) * y;
}
Tensor& operator/=(Tensor& x, const Operand& y) {
  return x = Operand(rebindable("/=", x), y.where()) / y;
}
Tensor& operator+=(Tensor& x, detail::Number y) { return x = rebindable("+=", x) + y; }
Tensor& operator-=(Tensor& x, detail::Number y) { return x = rebindable("-=", x) - y; }
Tensor& operator*=(Tensor& x, detail::Number y) { return x = rebindable("*=", x) * y; }
Tensor& operator/=(Tensor& x, detail::Number y) { return x = rebindable("/=", x) / y; }

}  // namespace weft
