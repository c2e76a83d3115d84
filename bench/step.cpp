// The quick start's training step, data loading and augmentation included, for compare.py to time.
// For each number on standard input it runs that many steps, and prints the seconds that they took
// and the last loss.
#include <weft/weft.h>

#include <chrono>
#include <iostream>

int main() try {
  using namespace weft;
  const Tensor images = datasets::load("fashion-mnist", {.images_only = true}).train.images;
  training::Trainer trainer(images, {});
  for (int steps = 0; std::cin >> steps;) {
    const auto start = std::chrono::steady_clock::now();
    double loss = 0;
    for (int i = 0; i < steps; ++i) loss = trainer.step().loss;
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::cout << took.count() << ' ' << loss << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
