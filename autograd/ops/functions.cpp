// Functions of each element. In the rules, y is the output.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

using Slope = Tensor (*)(const Pullback&);

Tensor unary(const char* op, const formulas::Unary& formula, const Operand& x, Save save,
             Slope rule) {
  return record(op, x.where(), map(op, formula, array_of(x)), {x}, save,
                [rule](const Pullback& p) { return Contributions{rule(p)}; });
}

// x where the gate is positive, and 0 elsewhere. It is linear in x, and its own adjoint.
// Rule of where_positive: dx = g where the gate is positive
Tensor where_positive(const Operand& x, const Array& gate) {
  return record(
      "where_positive", x.where(), map("relu", formulas::WherePositive{}, array_of(x), gate), {x},
      Save::nothing,
      [gate](const Pullback& p) { return Contributions{where_positive(p.gradient(), gate)}; });
}

// Φ(x) + x·φ(x), in one pass.
// Rule of gelu_slope: dx = g·φ(x)·(2 - x²)
Tensor gelu_slope(const Operand& x) {
  return unary("gelu_slope", formulas::GeluSlope{}, x, Save::inputs, [](const Pullback& p) {
    return p.gradient() * formulas::normal_peak * exp(square(p.input(0)) / -2) *
           (2 - square(p.input(0)));
  });
}

// Rule of sign, floor, ceil, round: dx = 0
Tensor flat(const Pullback& p) { return zeros_like(p.gradient()); }

}  // namespace

// Rule of square: dx = g·2x
Tensor square(const Operand& x) {
  return unary("square", formulas::Square{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * (2 * p.input(0)); });
}

// Rule of sqrt: dx = g/(2y)
Tensor sqrt(const Operand& x) {
  return unary("sqrt", formulas::Sqrt{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() / (2 * p.output()); });
}

// Rule of exp: dx = g·y
Tensor exp(const Operand& x) {
  return unary("exp", formulas::Exp{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() * p.output(); });
}

// Rule of log: dx = g/x
Tensor log(const Operand& x) {
  return unary("log", formulas::Log{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() / p.input(0); });
}

// Rule of tanh: dx = g·(1 - y²)
Tensor tanh(const Operand& x) {
  return unary("tanh", formulas::Tanh{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() * (1 - square(p.output())); });
}

// Rule of relu: dx = g where y > 0
Tensor relu(const Operand& x) {
  return unary("relu", formulas::Relu{}, x, Save::output, [](const Pullback& p) {
    return where_positive(p.gradient(), array_of(p.output()));
  });
}

// Rule of add_relu: da = db = g where y > 0
Tensor add_relu(const Operand& a, const Operand& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return relu({a + b, a.where()});
  return record("add_relu", a.where(), map("add", formulas::AddRelu{}, array_of(a), array_of(b)),
                {a, b}, Save::output, [](const Pullback& p) {
                  return Contributions(2, where_positive(p.gradient(), array_of(p.output())));
                });
}

Tensor leaky_relu(const Operand& x, double slope) {
  check_floating("leaky_relu", array_of(x));
  return where({x > 0, x.where()}, x, x * slope);
}

// Rule of rsqrt: dx = -g·y³/2
Tensor rsqrt(const Operand& x) {
  return unary("rsqrt", formulas::Rsqrt{}, x, Save::output, [](const Pullback& p) {
    return p.gradient() * p.output() * square(p.output()) / -2;
  });
}

// Rule of expm1: dx = g·exp(x)
Tensor expm1(const Operand& x) {
  return unary("expm1", formulas::Expm1{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * exp(p.input(0)); });
}

// Rule of log1p: dx = g/(1 + x)
Tensor log1p(const Operand& x) {
  return unary("log1p", formulas::Log1p{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() / (1 + p.input(0)); });
}

// Rule of sin: dx = g·cos(x)
Tensor sin(const Operand& x) {
  return unary("sin", formulas::Sin{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * cos(p.input(0)); });
}

// Rule of cos: dx = -g·sin(x)
Tensor cos(const Operand& x) {
  return unary("cos", formulas::Cos{}, x, Save::inputs,
               [](const Pullback& p) { return -(p.gradient() * sin(p.input(0))); });
}

// Rule of erf: dx = g·exp(-x²)·2/√π
Tensor erf(const Operand& x) {
  return unary("erf", formulas::Erf{}, x, Save::inputs, [](const Pullback& p) {
    return p.gradient() * exp(-square(p.input(0))) * (2 * std::numbers::inv_sqrtpi);
  });
}

// Rule of sigmoid: dx = g·y·(1 - y)
Tensor sigmoid(const Operand& x) {
  return unary("sigmoid", formulas::Sigmoid{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() * p.output() * (1 - p.output()); });
}

// Rule of softplus: dx = g·sigmoid(x)
Tensor softplus(const Operand& x) {
  return unary("softplus", formulas::Softplus{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * sigmoid(p.input(0)); });
}

// Rule of silu: dx = g·s·(1 + x·(1 - s)), where s = sigmoid(x)
Tensor silu(const Operand& x) {
  return unary("silu", formulas::Silu{}, x, Save::inputs, [](const Pullback& p) {
    const Tensor s = sigmoid(p.input(0));
    return p.gradient() * s * (1 + p.input(0) * (1 - s));
  });
}

// Rule of gelu: y = x·Φ(x), dx = g·(Φ(x) + x·φ(x))
Tensor gelu(const Operand& x, GeluOptions options) {
  check_floating("gelu", array_of(x));
  if (options.approximate) {  // (1 + tanh(u))/2 is sigmoid(2u)
    return x * sigmoid((x + 0.044715 * x * square(x)) * (4 * formulas::normal_peak));
  }
  return unary("gelu", formulas::Gelu{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * gelu_slope(p.input(0)); });
}

// Rule of abs: dx = g·sign(x)
Tensor abs(const Operand& x) {
  return unary("abs", formulas::Abs{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * sign(p.input(0)); });
}

// Rule of clamp: dx = g between the limits
Tensor clamp(const Operand& x, double low, double high) {
  if (!(low <= high)) fail("clamp: needs low <= high, got {} and {}", low, high);
  for (const double limit : {low, high}) {
    if (!is_floating(x.dtype()) && limit != std::trunc(limit))
      fail("clamp: the limit {} is no {}; convert the tensor with to()", limit, x.dtype());
  }
  return record(
      "clamp", x.where(), map("clamp", formulas::Clamp{low, high}, array_of(x)), {x}, Save::inputs,
      [=](const Pullback& p) {
        return Contributions{where((p.input(0) >= low) & (p.input(0) <= high), p.gradient(), 0)};
      });
}

Tensor sign(const Operand& x) { return unary("sign", formulas::Sign{}, x, Save::nothing, flat); }

Tensor floor(const Operand& x) { return unary("floor", formulas::Floor{}, x, Save::nothing, flat); }

Tensor ceil(const Operand& x) { return unary("ceil", formulas::Ceil{}, x, Save::nothing, flat); }

Tensor round(const Operand& x) { return unary("round", formulas::Round{}, x, Save::nothing, flat); }

}  // namespace weft
