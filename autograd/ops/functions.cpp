// Functions of each element. Their formulas and rules are in tensor/kernels/unary.h.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/kernels/unary.h"

namespace weft {

// x where the gate is positive, and 0 elsewhere. It is linear in x, and its own adjoint.
// Rule of where_positive: dx = g where the gate is positive
Tensor where_positive(const Operand& x, const Tensor& tracked_gate) {
  const Tensor gate = detach(tracked_gate);
  return record(
      "where_positive", x.where(),
      map("relu", formulas::WherePositive{}, array_of(x), array_of(gate)), {x}, Save::nothing,
      [gate](const Pullback& p) { return Contributions{where_positive(p.gradient(), gate)}; });
}

Tensor gelu_derivative(const Operand& x) { return detail::unary("gelu_derivative", x); }

namespace {

template <class F>
Tensor unary(F f, const Operand& x) {
  const Array y = map(F::name, f, array_of(x));
  if constexpr (requires { f.backward_from_input(Tensor(), Tensor()); })
    return record(F::name, x.where(), y, {x}, Save::inputs, [f](const Pullback& p) {
      return Contributions{f.backward_from_input(p.gradient(), p.input(0))};
    });
  else if constexpr (requires { f.backward_from_output(Tensor(), Tensor()); })
    return record(F::name, x.where(), y, {x}, Save::output, [f](const Pullback& p) {
      return Contributions{f.backward_from_output(p.gradient(), p.output())};
    });
  else if constexpr (requires { f.backward(Tensor()); })
    return record(F::name, x.where(), y, {x}, Save::nothing,
                  [f](const Pullback& p) { return Contributions{f.backward(p.gradient())}; });
  else
    return record(F::name, x.where(), y, {x}, Save::nothing, nullptr);
}

template <class... F>
Tensor named(std::string_view name, const Operand& x, const std::variant<F...>* /*list*/) {
  Tensor y;
  if (!((name == F::name && (y = unary(F{}, x)).defined()) || ...))
    fail("no function is called {}", name);
  return y;
}

}  // namespace

Tensor detail::unary(std::string_view name, const Operand& x) {
  return named(name, x, static_cast<const formulas::Unary*>(nullptr));
}

// Rule of add_relu: da = db = g where y > 0
Tensor add_relu(const Operand& a, const Operand& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return relu({a + b, a.where()});
  return record("add_relu", a.where(), map("add", formulas::AddRelu{}, array_of(a), array_of(b)),
                {a, b}, Save::output, [](const Pullback& p) {
                  return Contributions(2, where_positive(p.gradient(), p.output()));
                });
}

Tensor leaky_relu(const Operand& x, double slope) {
  check_floating("leaky_relu", array_of(x));
  return where({x > 0, x.where()}, x, x * slope);
}

Tensor gelu(const Operand& x, GeluOptions options) {
  check_floating("gelu", array_of(x));
  if (!options.approximate) return detail::unary("gelu", x);
  // (1 + tanh(u))/2 is sigmoid(2u).
  return x * sigmoid((x + 0.044715 * x * square(x)) * (4 * formulas::normal_peak));
}

Tensor clamp(const Operand& x, double low, double high) {
  if (!(low <= high)) fail("clamp: needs low <= high, got {} and {}", low, high);
  for (const double limit : {low, high}) {
    if (!is_floating(x.dtype()) && limit != std::trunc(limit))
      fail("clamp: the limit {} is no {}; convert the tensor with to()", limit, x.dtype());
  }
  return unary(formulas::Clamp{low, high}, x);
}

}  // namespace weft
