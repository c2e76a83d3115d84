// Functions of each element. In the rules, y is the output.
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
Tensor where_positive(const Operand& x, const Array& gate) {
  return record(
      "where_positive", x.where(), map("relu", formulas::WherePositive{}, array_of(x), gate), {x},
      Save::nothing,
      [gate](const Pullback& p) { return Contributions{where_positive(p.gradient(), gate)}; });
}

}  // namespace

// dx = g·2x
Tensor square(const Operand& x) {
  return unary("square", formulas::Square{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() * (2 * p.input(0)); });
}

// dx = g/2y
Tensor sqrt(const Operand& x) {
  return unary("sqrt", formulas::Sqrt{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() / (2 * p.output()); });
}

// dx = g·y
Tensor exp(const Operand& x) {
  return unary("exp", formulas::Exp{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() * p.output(); });
}

// dx = g/x
Tensor log(const Operand& x) {
  return unary("log", formulas::Log{}, x, Save::inputs,
               [](const Pullback& p) { return p.gradient() / p.input(0); });
}

// dx = g·(1 - y²)
Tensor tanh(const Operand& x) {
  return unary("tanh", formulas::Tanh{}, x, Save::output,
               [](const Pullback& p) { return p.gradient() * (1 - square(p.output())); });
}

// dx = g where y > 0
Tensor relu(const Operand& x) {
  return unary("relu", formulas::Relu{}, x, Save::output, [](const Pullback& p) {
    return where_positive(p.gradient(), array_of(p.output()));
  });
}

}  // namespace weft
