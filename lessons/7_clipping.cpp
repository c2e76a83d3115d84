// Lesson 7: reduce, then clip, then step.
#include "lesson.h"

int main() {
  const dist::Group world = two_ranks();
  const Tensor example = world.rank() == 0 ? numbers({6, 0}) : numbers({0, 8});
  const Tensor x = reshape(example, {1, 2});  // this rank's one row of the batch

  const Tensor w = variable(numbers({0, 0}));
  dist::replicate({w}, world);
  optim::SGD optimizer({w}, {.lr = 0.1});

  const Gradients reduced = backward(mean(matmul(x, w)));
  const Gradients clipped = optim::clip_by_norm(reduced, 1);
  optimizer.step(clipped);

  show("reduced", reduced[w], world);
  show("  its norm", optim::global_norm(reduced), world);
  show("  then clipped", clipped[w], world);
  show("  and w after the step", w, world);

  // FAULTY: v is not replicated, so each rank clips its own gradient, and then they average.
  const Tensor v = variable(numbers({0, 0}));
  const Tensor early = optim::clip_by_norm(backward(mean(matmul(x, v))), 1)[v];
  show("FAULTY: clipped, then reduced", dist::all_reduce(early, world) / 2, world);

  const Gradients local = backward(mean(matmul(x, w)), {.reduce = false});
  show("left local, and given to clip_by_norm", optim::clip_by_norm(local, 1)[w], world);
}
