// DiLoCo, with workers that synchronise every 20 steps. With `weft run -n 3 diloco` they are fixed.
// With `weft run --elastic -n 3 diloco` you may kill one, and it is restarted.
#include <weft/weft.h>

#include <cstdio>

using namespace weft;

int main() {
  const dist::Workers workers(dist::init());
  const dist::Group& group = workers.group();
  nn::Sequential model{nn::Linear(2, 64), nn::ReLU(), nn::Linear(64, 1)};
  model.to(group.device());
  model.replicate(group);  // if a worker has several ranks

  constexpr int steps = 1000;
  optim::AdamW inner(model.parameters(), {.lr = 3e-3});
  optim::DiLoCo diloco(model, inner, workers, {.sync_every = 20, .steps = steps});

  const auto errors = [&](const Tensor& x) {
    return square(model(x) - sin(sum(x, 1, {.keepdims = true})));
  };
  const auto speaks = [&] { return workers.place() == 0 && group.rank() == 0; };
  while (diloco.steps_done() < steps) {  // a worker that joins starts at the others' step
    manual_seed(diloco.steps_done());
    const auto [begin, end] = workers.share(256);
    const Tensor x = slice(randn({256, 2}), 0, begin, end).to(group.device());
    const Gradients gradients = backward(mean(errors(x)));
    for (const optim::Round& round : diloco.step(gradients, static_cast<double>(end - begin))) {
      if (speaks() && round.number % 10 == 0)
        std::printf("round %d: %zu workers\n", static_cast<int>(round.number),
                    round.members.size());
    }
  }
  const Tensor loss = mean(errors(randn({1000, 2}).to(group.device())));
  if (speaks()) std::printf("final loss %.4f\n", loss.item<double>());
}
