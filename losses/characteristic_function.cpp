#include "losses/characteristic_function.h"

#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft::losses {

Tensor plain_wave_sums(const Tensor& x, formulas::Frequencies waves) {
  const Tensor t = arange(waves.count, x.device()).to(x.dtype()) * waves.step;
  const Tensor angles = unsqueeze(x, 2) * unsqueeze(t, 1);
  return cat({sum(cos(angles), 1), sum(sin(angles), 1)}, 1);
}

// Rule of wave_sums: dx = Σ t · (g_sin · cos(t·x) - g_cos · sin(t·x))
Tensor characteristic_sums(const Operand& x, formulas::Frequencies waves) {
  const Array input = array_of(x).contiguous();
  const Array out =
      Array::empty({x.shape()[0], 2 * waves.count, x.shape()[2]}, x.dtype(), x.device());
  backend(x.device()).characteristic_sums(waves, input, out);
  return record("wave_sums", x.where(), out, {x}, Save::inputs, [waves](const Pullback& p) {
    if (Recording::is_on())
      return p.through(
          [&](const std::vector<Tensor>& in) { return plain_wave_sums(in[0], waves); });
    const Array g = array_of(p.gradient()).contiguous();
    const Array dx = Array::empty(p.shape(0), g.dtype(), g.device());
    backend(g.device())
        .characteristic_sums_backward(waves, array_of(p.input(0)).contiguous(), g, dx);
    return Contributions{constant(dx)};
  });
}

}  // namespace weft::losses
