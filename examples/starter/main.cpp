// A program to start from: it learns y = x², on any number of ranks.
#include <weft/weft.h>

#include <iostream>

using namespace weft;

int main() {
  const dist::Group world = dist::init();
  nn::Sequential model{nn::Linear(1, 32), nn::ReLU(), nn::Linear(32, 1)};
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});

  const dist::Share mine = world.share(100);
  const Tensor x = unsqueeze(slice(linspace(-1, 1, 100), 0, mine.begin, mine.end), 1);
  Tensor loss;
  for (int step = 0; step < 300; ++step) {
    loss = dist::batch_mean(square(model(x) - x * x), world);
    optimizer.step(backward(loss));
  }
  if (world.rank() == 0) std::cout << "loss " << loss.item<double>() << '\n';
}
