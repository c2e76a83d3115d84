// Lesson 6: a collective is a linear map, so it has an adjoint.
#include "lesson.h"

/// FAULTY: the value is the sum of all ranks' x, but the tape sees only this rank's term.
Tensor sum_off_the_tape(const Tensor& x, const dist::Group& world) {
  const Tensor others = dist::all_reduce(detach(x), world) - detach(x);
  return x + others;
}

void the_lost_factor(const dist::Group& world) {
  const Tensor alone = variable(number(1));
  show("one process: dw", backward(square(mean(alone * numbers({1, 3}))))[alone], world);

  const Tensor w = variable(number(1));
  dist::replicate({w}, world);
  const double x = world.rank() == 0 ? 1 : 3;

  inspect::Recorder recorder(world);
  recorder.name(w, "w");
  const Tensor s = dist::all_reduce(w * x, world) / 2;
  show("two ranks: dw", backward(square(s))[w], world);
  draw(recorder.finish(), "6_collectives");

  const Tensor faulty = sum_off_the_tape(w * x, world) / 2;
  show("FAULTY: the sum is off the tape: dw", backward(square(faulty))[w], world);
}

/// Gives z mean 0 and variance 1, over the items of all the ranks in `group`.
Tensor standardized(const Tensor& z, const dist::Group& group) {
  const Tensor centred = z - dist::batch_mean(z, group);
  return centred / sqrt(dist::batch_mean(square(centred), group));
}

void barlow_twins(const dist::Group& world) {
  const Tensor a = world.rank() == 0 ? numbers({0, 2}) : numbers({4, 6});
  const Tensor b = world.rank() == 0 ? numbers({2, 0}) : numbers({6, 4});
  const auto correlation_and_loss = [&](const dist::Group& group) {
    const Tensor c = dist::batch_mean(standardized(a, group) * standardized(b, group), world);
    return stack({c, square(c - 1)});
  };
  const dist::Group this_rank_alone;
  show("Barlow Twins: c and the loss", correlation_and_loss(world), world);
  show("FAULTY: each rank standardises alone", correlation_and_loss(this_rank_alone), world);
}

void global_tensors(const dist::Group& world) {
  const Tensor w = variable(number(1));
  dist::replicate({w}, world);

  inspect::Recorder recorder(world);
  recorder.name(w, "w");
  const Tensor x = dist::distribute(numbers({1, 2, 6}), world);
  const Tensor loss = square(mean(w * x));
  show("a global tensor: dw", backward(loss)[w], world);
  draw(recorder.finish(), "6_global");

  const Tensor own = dist::local_part(x);
  const Tensor mean_of_means = dist::all_reduce(mean(w * own), world) / 2;
  show("FAULTY: a mean of the ranks' means: dw", backward(square(mean_of_means))[w], world);
  try {
    std::ignore = backward(square(mean(w * own)));
  } catch (const Error&) {
    if (world.rank() == 0) std::printf("%-44s refused\n", "FAULTY: each rank has its own loss");
  }
}

int main() {
  const dist::Group world = two_ranks();
  the_lost_factor(world);
  barlow_twins(world);
  global_tensors(world);
}
