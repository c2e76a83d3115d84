// Lesson 8: DiLoCo's pseudo-gradients.
#include "lesson.h"

constexpr double start = 10;

/// This worker's loss. One step at learning rate 0.5 takes w half of the way to the target.
Tensor loss_of(const Tensor& w, const dist::Group& world) {
  const double target = world.rank() == 0 ? 6 : -2;
  return square(w - target) / 2;
}

void by_hand(const dist::Group& world) {
  const auto averaged = [&](const Tensor& x) { return dist::all_reduce(x, world) / 2; };
  const Tensor anchor = number(start);
  const Tensor w = variable(anchor);
  optim::SGD inner({w}, {.lr = 0.5});
  Gradients gradients;
  for (int step = 0; step < 2; ++step) {
    gradients = backward(loss_of(w, world));
    inner.step(gradients);
  }
  show("the workers end at", dist::all_gather(reshape(w, {1}), world), world);

  const Tensor pseudo_gradient = anchor - detach(w);
  show("the mean pseudo-gradient", averaged(pseudo_gradient), world);
  show("the next anchor, by hand", anchor - averaged(pseudo_gradient), world);
  show("FAULTY: the sign is wrong", anchor - averaged(detach(w) - anchor), world);
  show("FAULTY: the last inner gradient is sent", anchor - averaged(gradients[w]), world);
}

void with_weft(const dist::Group& world) {
  const Tensor w = variable(number(start));
  optim::SGD inner({w}, {.lr = 0.5});
  const dist::Workers workers(world);
  optim::DiLoCo diloco({w}, inner, workers, {.sync_every = 2}, optim::nesterov(1, 0));
  for (int step = 0; step < 2; ++step) diloco.step(backward(loss_of(w, world)));
  show("the next anchor, by optim::DiLoCo", diloco.anchor(w), world);
}

int main() {
  const dist::Group world = two_ranks();
  by_hand(world);
  with_weft(world);
}
