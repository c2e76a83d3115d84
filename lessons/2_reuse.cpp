// Lesson 2: values that are used twice, and three ways to get their gradients wrong.
#include "lesson.h"
#include "tiny_tape.h"

/// FAULTY: a contribution overwrites the one before it.
std::vector<double> overwriting(tiny::Number loss) {
  std::vector<double> gradients(tiny::tape.size(), 0.0);
  gradients[loss.place] = 1;
  for (std::size_t place = loss.place + 1; place-- > 0;) {
    const tiny::Record& each = tiny::tape[place];
    for (std::size_t i = 0; i < each.inputs.size(); ++i)
      gradients[each.inputs[i]] = each.rule(gradients[place])[i];
  }
  return gradients;
}

/// FAULTY: whenever a contribution arrives, the whole sum so far is passed on.
void impatient(std::size_t place, double contribution, std::vector<double>& gradients) {
  gradients[place] += contribution;
  const tiny::Record& each = tiny::tape[place];
  for (std::size_t i = 0; i < each.inputs.size(); ++i)
    impatient(each.inputs[i], each.rule(gradients[place])[i], gradients);
}

/// FAULTY: each call adds to gradients that outlive it.
void accumulating(tiny::Number loss, std::vector<double>& kept) {
  const std::vector<double> gradients = tiny::backward(loss);
  for (std::size_t place = 0; place < kept.size(); ++place) kept[place] += gradients[place];
}

void the_faults() {
  const tiny::Number x = tiny::variable(2);
  const tiny::Number u = x * x;
  const tiny::Number loss = u * u + u;
  show("the tiny tape", number(tiny::backward(loss)[x.place]));
  show("FAULTY: contributions overwrite", number(overwriting(loss)[x.place]));

  std::vector<double> sums(tiny::tape.size(), 0.0);
  impatient(loss.place, 1, sums);
  show("FAULTY: a record runs more than once", number(sums[x.place]));

  std::vector<double> kept(tiny::tape.size(), 0.0);
  accumulating(loss, kept);
  accumulating(loss, kept);
  show("FAULTY: backward twice, adding up", number(kept[x.place]));
}

int main() {
  inspect::Recorder recorder;
  const Tensor x = variable(number(2));
  const Tensor u = x * x;
  const Tensor loss = u * u + u;
  recorder.name(x, "x");
  recorder.name(u, "u");
  show("weft", backward(loss)[x]);
  show("weft, backward again", backward(loss)[x]);
  draw(recorder.finish(), "2_reuse");
  the_faults();
}
