// A program to start from: it learns y = x², on any number of ranks.
#include <weft/weft.h>

#include <iostream>

using namespace weft;

int main() {
  const dist::Group world = dist::init();
  nn::Sequential model{nn::Linear(1, 32), nn::ReLU(), nn::Linear(32, 1)};
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});

  const Tensor x = dist::distribute(unsqueeze(linspace(-1, 1, 100), 1), world);
  Tensor loss;
  for (int step = 0; step < 300; ++step) {
    loss = mean(square(model(x) - x * x));
    optimizer.step(backward(loss));
  }
  if (world.rank() == 0) std::cout << "loss " << loss.item<double>() << '\n';
}
