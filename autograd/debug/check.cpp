#include <weft/autograd/backward.h>
#include <weft/autograd/check.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <cmath>
#include <limits>

#include "autograd/random/draws.h"

namespace weft {
namespace {

Tensor random_weights(const Tensor& output) {
  return draw({Distribution::normal, {{0, Purpose::gradient_check}}, output.shape(), like(output)});
}

Tensor with_element_moved(const Tensor& x, std::int64_t element, double step) {
  std::vector<double> values = x.to_vector<double>();
  values[element] += step;
  return tensor(values, x.shape()).to(x.device());
}

}  // namespace

GradientCheck check_gradients(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                              const std::vector<Tensor>& inputs, GradientCheckOptions options) {
  const Recording recording(true);  // also for the differences: the function may call vjp itself
  std::vector<Tensor> point;
  for (const Tensor& input : inputs) {
    if (is_floating(input.dtype()) && input.dtype() != DType::f64) {
      fail("check_gradients: finite differences need f64, but input {} is {}", point.size(),
           input.dtype());
    }
    point.push_back(is_floating(input.dtype()) ? variable(input) : input);
  }
  const Tensor output = function(point);
  if (output.dtype() != DType::f64) {
    fail("check_gradients: the function must return f64, got {}", output.dtype());
  }
  const Tensor weights = random_weights(output);
  const Gradients gradients =
      output.is_tracked() ? vjp(output, weights, {.keep_tape = true}) : Gradients();

  // What rounding alone can do to a difference. Without it, a true gradient of 0 could not pass.
  const double noise = 4 * std::numeric_limits<double>::epsilon() / options.step *
                       sqrt(sum(square(detach(output) * weights))).item<double>();

  GradientCheck worst;
  double widest = 0;
  double largest = 0;
  for (std::size_t i = 0; i < point.size(); ++i) {
    if (!is_floating(point[i].dtype())) continue;
    const std::vector<double> tape = gradients.contains(point[i])
                                         ? gradients[point[i]].to_vector<double>()
                                         : std::vector<double>(point[i].size());
    for (std::int64_t element = 0; element < point[i].size(); ++element) {
      const auto moved = [&](double step) {
        std::vector<Tensor> near = point;
        near[i] = variable(with_element_moved(point[i], element, step));
        return detach(function(near));
      };
      const double derivative =
          sum((moved(options.step) - moved(-options.step)) * weights).item<double>() /
          (2 * options.step);
      const double difference = std::abs(derivative - tape[element]) - noise;
      largest = std::max({largest, std::abs(derivative), std::abs(tape[element])});
      if (difference > widest || std::isnan(difference)) {
        widest = difference;
        worst = {true, 0, i, element, tape[element], derivative};
      }
    }
  }
  worst.gap = widest == 0 ? 0 : widest / largest;
  worst.passed = worst.gap <= options.tolerance;
  return worst;
}

}  // namespace weft
