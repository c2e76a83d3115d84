#include "losses/characteristic_function.h"

#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft::losses {
namespace {

// Rule of characteristic_sums: dx = Σ t · (g_sin · cos(t·x) - g_cos · sin(t·x))
struct CharacteristicSums {
  formulas::Frequencies t;
  Traits traits() const {
    return {.name = "characteristic_sums",
            .save = Save::inputs,
            .kernel = Fused::characteristic_function};
  }
  std::string attributes() const { return fmt::format("count={}, step={}", t.count, t.step); }
  Array forward(Arrays in) const {
    const Array& x = in[0];
    Array out = Array::empty({x.shape()[0], 2 * t.count, x.shape()[2]}, x.dtype(), x.device());
    backend(x.device()).characteristic_sums(t, x.contiguous(), out);
    return out;
  }
  Tensor fused_backward(const Pullback& p) const {
    const Array g = array_of(p.gradient()).contiguous();
    const Array dx = Array::empty(p.shape(0), g.dtype(), g.device());
    backend(g.device()).characteristic_sums_backward(t, array_of(p.input(0)).contiguous(), g, dx);
    return constant(dx);
  }
  Tensor twin(Inputs in) const { return plain_characteristic_sums(in[0], t); }
};

}  // namespace

Tensor characteristic_sums(const Operand& x, formulas::Frequencies frequencies) {
  return apply(CharacteristicSums{frequencies}, x);
}

Tensor plain_characteristic_sums(const Tensor& x, formulas::Frequencies frequencies) {
  const Tensor t = arange(frequencies.count, x.device()).to(x.dtype()) * frequencies.step;
  const Tensor angles = unsqueeze(x, 2) * unsqueeze(t, 1);
  return cat({sum(cos(angles), 1), sum(sin(angles), 1)}, 1);
}

}  // namespace weft::losses
