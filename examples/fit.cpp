// Fits a curve. It prints the same numbers on one process as on any number of ranks.
#include <weft/weft.h>

#include <cstdio>

using namespace weft;

int main() {
  const dist::Group world = dist::init();  // a group of one when started plainly
  manual_seed(0);
  const Tensor points = 2 * rand({100, 1}, {.dtype = DType::f64}) - 1;
  const dist::Share mine = world.share(100);  // on three ranks: 34, 33 and 33 of them
  const Tensor x = slice(points, 0, mine.begin, mine.end);

  nn::Sequential model{nn::Linear(1, 32), nn::BatchNorm(32), nn::ReLU(), nn::Linear(32, 1)};
  model.to(DType::f64);
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});

  for (int step = 0; step <= 60; ++step) {
    const Tensor loss = dist::batch_mean(square(model(x) - x * x), world);
    optimizer.step(backward(loss));
    if (world.rank() == 0 && step % 20 == 0) {
      std::printf("step %2d  loss %.10f\n", step, loss.item<double>());
    }
  }
}
