// Fits a curve. It prints the same numbers on one process as on any number of ranks.
#include <weft/weft.h>

#include <cstdio>

using namespace weft;

int main() {
  const dist::Group world = dist::init();  // a group of one when started plainly
  manual_seed(0);
  const Tensor points = 2 * rand({100, 1}, {.dtype = DType::f64}) - 1;
  const Tensor x = dist::distribute(points, world);  // three ranks hold 34, 33 and 33 rows

  nn::Sequential model{nn::Linear(1, 32), nn::BatchNorm(32), nn::ReLU(), nn::Linear(32, 1)};
  model.to(DType::f64);
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});

  for (int step = 0; step <= 60; ++step) {
    const Tensor loss = mean(square(model(x) - x * x));
    optimizer.step(backward(loss));
    if (world.rank() == 0 && step % 20 == 0) {
      std::printf("step %2d  loss %.10f\n", step, loss.item<double>());
    }
  }
}
