// Lesson 1: the same gradient from a tiny tape, and from weft's.
#include "lesson.h"
#include "tiny_tape.h"

void with_the_tiny_tape() {
  const tiny::Number x = tiny::variable(2);
  const tiny::Number y = tiny::variable(3);
  const tiny::Number loss = x * y + x;
  const std::vector<double> gradients = tiny::backward(loss);
  std::cout << "tiny: dL/dx = " << gradients[x.place] << ", dL/dy = " << gradients[y.place] << "\n";
}

void with_weft() {
  inspect::Recorder recorder;
  const Tensor x = variable(number(2));
  const Tensor y = variable(number(3));
  recorder.name(x, "x");
  recorder.name(y, "y");
  const Tensor loss = x * y + x;
  const Gradients gradients = backward(loss);
  std::cout << "weft: dL/dx = " << gradients[x].item<double>()
            << ", dL/dy = " << gradients[y].item<double>() << "\n\n";

  const inspect::Tape tape = recorder.finish();
  std::cout << tape;
  draw(tape, "1_tape");
}

int main() {
  with_the_tiny_tape();
  with_weft();
}
