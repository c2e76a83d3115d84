// Lesson 4: an op of your own, a check of its rule, and a second derivative.
#include "lesson.h"

using Tensors = std::vector<Tensor>;

/// x³ for each element, by plain C++ that the tape knows nothing of.
Tensor cube_forward(const Tensors& inputs) {
  std::vector<double> values = inputs[0].to_vector<double>();
  for (double& value : values) value = value * value * value;
  return tensor(values, inputs[0].shape());
}

Tensor cube(const Tensors& inputs) {
  const CustomRule rule = [](const Tensors& in, const Tensor& /*output*/, const Tensor& g) {
    return Tensors{g * (3 * square(in[0]))};
  };
  return custom_op("cube", inputs, cube_forward, rule);
}

/// FAULTY: the rule forgets g.
Tensor careless_cube(const Tensors& inputs) {
  const CustomRule rule = [](const Tensors& in, const Tensor& /*output*/, const Tensor& /*g*/) {
    return Tensors{3 * square(in[0])};
  };
  return custom_op("careless_cube", inputs, cube_forward, rule);
}

const char* verdict(const GradientCheck& check) { return check.passed ? "passes\n" : "fails\n"; }

int main() {
  const Tensor x = variable(number(5));
  show("cube'(5)", backward(cube({x}))[x]);
  show("FAULTY: careless_cube'(5)", backward(careless_cube({x}))[x]);

  const Tensor points = numbers({-1, 0.5, 2});
  std::cout << "cube " << verdict(check_gradients(cube, {points}));
  std::cout << "careless_cube " << verdict(check_gradients(careless_cube, {points}));

  inspect::Recorder recorder;
  recorder.name(x, "x");
  const Tensor slope = vjp(cube({x}), number(1), {.differentiable = true})[x];
  show("cube''(5)", backward(slope)[x]);
  draw(recorder.finish(), "4_own_op");
}
