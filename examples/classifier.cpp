// Usage: classifier [EPOCHS] [DATA]
// A supervised classifier for Fashion-MNIST, on a GPU or the CPU, and on any number of ranks.
#include <weft/weft.h>

#include <algorithm>
#include <cstdio>

using namespace weft;

namespace {

nn::Sequential make_model(std::int64_t side) {
  nn::Sequential model;
  std::int64_t channels = 1;
  for (const auto& [filters, stride] : {std::pair{32, 1}, {64, 2}, {64, 1}, {128, 2}}) {
    model.add(nn::Conv2d(channels, filters, 3, {.stride = stride, .padding = 1, .bias = false}));
    model.add(nn::BatchNorm(filters));
    model.add(nn::ReLU());
    channels = filters;
    side = (side + stride - 1) / stride;
  }
  model.add(nn::Sequential{nn::Flatten(), nn::Linear(channels * side * side, 128, {.bias = false}),
                           nn::BatchNorm(128), nn::ReLU(), nn::Dropout(0.1), nn::Linear(128, 10)});
  return model;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t epochs = argc > 1 ? std::stoll(argv[1]) : 3;
  const auto [train, test] = datasets::load(argc > 2 ? argv[2] : "fashion-mnist");
  const datasets::PixelStatistics statistics = datasets::pixel_statistics(train.images);
  const dist::Group world = dist::init();
  const auto rows_of = [&](const datasets::Split& split, const Tensor& rows) {
    return std::pair{
        datasets::normalize(index_select(split.images, 0, rows).to(world.device()), statistics),
        index_select(split.labels, 0, rows).to(world.device())};
  };

  manual_seed(0);
  nn::Sequential model = make_model(train.images.shape()[2]);
  model.to(world.device());
  model.replicate(world);
  const std::int64_t batch = std::clamp<std::int64_t>(train.labels.size(), 1, 128);
  const std::int64_t steps = train.labels.size() / batch;
  optim::AdamW optimizer(model.parameters(), {.weight_decay = 0.05});
  const optim::WarmupLinear schedule{
      .lr = 5e-3, .steps = epochs * steps, .warmup_steps = epochs * steps / 10};

  for (std::int64_t epoch = 0, step = 0; epoch < epochs; ++epoch) {
    const Tensor order = datasets::shuffled(train.labels.size(), /*seed=*/0, epoch);
    for (std::int64_t first = 0; first < steps * batch; first += batch, ++step) {
      const auto [images, labels] =
          rows_of(train, dist::distribute(slice(order, 0, first, first + batch), world));
      const Tensor loss =
          losses::cross_entropy(model(images), labels, {}, {.label_smoothing = 0.1});
      optimizer.set_lr(schedule(step));
      optimizer.step(backward(loss));
      if (world.rank() == 0 && (step + 1) % steps == 0)
        std::printf("epoch %ld  loss %.4f\n", epoch + 1, loss.item<double>());
    }
  }

  world.leave();
  if (world.rank() > 0) return 0;
  model.eval();
  const NoGrad no_grad;
  double right = 0;
  for (const Tensor& rows : split(arange(test.labels.size()), 250)) {
    const auto [images, labels] = rows_of(test, rows);
    right += sum(equal(argmax(model(images), 1), labels)).item<double>();
  }
  std::printf("test accuracy %.2f%%\n", 100 * right / static_cast<double>(test.labels.size()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "classifier: %s\n", error.what());
  return 1;
}
