// How the time and the memory of a step grow when one size is ten times as large.
#include <weft/weft.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

using namespace weft;
using Step = std::function<void()>;

Step training_step(nn::Sequential built, const Tensor& x) {
  const auto model = std::make_shared<nn::Sequential>(std::move(built));
  const auto optimizer = std::make_shared<optim::AdamW>(model->parameters());
  return [=] { optimizer->step(backward(mean(square((*model)(x))))); };
}

Step layers(std::int64_t width, std::int64_t depth) {
  nn::Sequential model;
  for (std::int64_t i = 0; i < depth; ++i)
    model.add(nn::Sequential{nn::Linear(width, width), nn::BatchNorm(width), nn::ReLU()});
  return training_step(std::move(model), randn({256, width}));
}

Step batch(std::int64_t times) {
  return training_step(nn::small_encoder(1, {28, 28}), randn({256 * times, 1, 28, 28}));
}

Step tape(std::int64_t times) {
  return [times, x = variable(ones({1}))] {
    Tensor y = x;
    for (std::int64_t i = 0; i < 10'000 * times; ++i) y = tanh(y);
    std::ignore = backward(y);
  };
}

Step data_set(std::int64_t times) {
  const auto trainer = std::make_shared<training::Trainer>(
      randint(0, 256, {6'000 * times, 1, 28, 28}).to(DType::u8), training::Settings{});
  return [trainer] { trainer->step(); };
}

double seconds_of(const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The allocator's peak over two steps, minus the memory that was in use before.
double bytes_of(const Step& step) {
  const std::int64_t before = memory_use().in_use;
  reset_peak_memory();
  step();
  step();
  return static_cast<double>(memory_use().peak - before);
}

void print_row(const char* what, int needed, const std::function<Step(std::int64_t)>& make) {
  const Step small = make(1);
  const Step large = make(10);
  const double memory = bytes_of(large) / bytes_of(small);
  std::vector<double> ratios(11);
  for (double& ratio : ratios) {
    ratio = seconds_of(large);
    small();  // warms up the caches
    ratio /= seconds_of(small);
  }
  std::ranges::sort(ratios);
  std::printf("| %s | %d | %.1f | %.1f |\n", what, needed, ratios[5], memory);
}

}  // namespace

int main() {
  std::puts("| Ten times the | Arithmetic | Time | Memory |\n|---|--:|--:|--:|");
  print_row("Batch of the small encoder, from 256", 10, batch);
  print_row("Width of 4 layers, from 256", 100, [](auto times) { return layers(256 * times, 4); });
  print_row("Depth, from 8 layers", 10, [](auto times) { return layers(256, 8 * times); });
  print_row("Tape, from 10,000 ops", 10, tape);
  print_row("Data set, from 6,000 images", 1, data_set);
}
