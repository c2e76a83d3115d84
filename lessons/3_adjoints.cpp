// Lesson 3: the rule of a linear op is its adjoint.
#include "lesson.h"

/// Prints the two sides of <A x, g> = <x, Aᵀ g>, where backward supplies Aᵀ g.
void compare(const char* name, const Tensor& x, const Tensor& y, const Tensor& g) {
  const Tensor adjoint = vjp(y, g)[x];
  std::cout << name << "\n";
  show("  y", y);
  show("  g", g);
  show("  the adjoint of g", adjoint);
  show("  <y, g> and <x, the adjoint of g>", stack({sum(y * g), sum(x * adjoint)}));
}

int main() {
  const Tensor x = variable(numbers({1, 2, 3}));
  const Tensor a = reshape(numbers({1, 0, 2, 0, 3, 1}), {2, 3});

  compare("broadcast", x, broadcast_to(x, {2, 3}), reshape(numbers({1, 2, 3, 10, 20, 30}), {2, 3}));
  compare("sum", x, sum(x), number(5));
  compare("slice", x, slice(x, 0, 1, 3), numbers({10, 20}));
  compare("matmul", x, matmul(a, x), numbers({10, 1}));

  inspect::Recorder recorder;
  recorder.name(x, "x");
  const Tensor rows = broadcast_to(slice(x, 0, 1, 3), {3, 2});
  show("all four in a row", backward(sum(matmul(a, rows)))[x]);
  draw(recorder.finish(), "3_adjoints");
}
