// Barlow Twins on Fashion-MNIST, written out by hand: the loss from plain ops, and the loop.
//
//   barlow_twins [STEPS [DATA]]
//   weft run -n 3 barlow_twins [STEPS [DATA]]
#include <weft/weft.h>

#include <cstdio>
#include <string>

using namespace weft;

namespace {

// The embeddings are global tensors, so every statistic covers the whole batch.
Tensor standardized(const Tensor& z) {
  const Tensor centred = z - mean(z, 0);
  return centred / sqrt(mean(square(centred), 0) + 1e-5);
}

Tensor barlow_twins(const Tensor& a, const Tensor& b) {
  const Tensor correlation =
      matmul(transpose(standardized(a), 0, 1), standardized(b)) / a.shape()[0];
  const Tensor diagonal = eye(correlation.shape()[0], like(correlation));
  return sum(square(correlation - diagonal) * (diagonal + 0.025 * (1 - diagonal)));
}

void train(std::int64_t steps, const std::string& name) {
  constexpr std::int64_t batch = 128;
  const dist::Group world = dist::init();
  const datasets::Dataset data = datasets::load(name);
  const Tensor images = data.train.images.to(world.device());
  if (images.shape()[0] < batch) throw InputError(name + " has fewer images than one batch");
  const datasets::Augmentation augmentation{.statistics = datasets::pixel_statistics(images)};

  manual_seed(0);
  nn::Sequential model;
  nn::Sequential& encoder = model.add(nn::small_encoder(1, {images.shape()[2], images.shape()[3]}));
  model.add(nn::Sequential{nn::Linear(256, 512, {.bias = false}), nn::BatchNorm(512), nn::ReLU(),
                           nn::Linear(512, 256, {.bias = false})});
  model.to(world.device());
  model.replicate(world);
  optim::AdamW optimizer(model.parameters(), {.weight_decay = 0.2});
  const optim::WarmupCosine schedule{.lr = 6e-3, .steps = steps, .warmup_steps = steps / 20};

  const std::int64_t steps_per_epoch = images.shape()[0] / batch;
  Tensor order;
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t epoch = step / steps_per_epoch;
    const std::int64_t first = step % steps_per_epoch * batch;
    if (first == 0) order = datasets::shuffled(images.shape()[0], /*seed=*/0, epoch);
    const Tensor samples = dist::distribute(slice(order, 0, first, first + batch), world);

    const Tensor z = model(datasets::augment(images, samples, augmentation, {.epoch = epoch}));
    const Tensor loss = barlow_twins(slice(z, 0, 0, batch), slice(z, 0, batch, 2 * batch));
    optimizer.set_lr(schedule(step));
    optimizer.step(optim::clip_by_norm(backward(loss), 100));
    if (world.rank() == 0 && step % 50 == 0) {
      std::printf("step %4d  loss %.2f\n", static_cast<int>(step), loss.item<double>());
    }
  }

  world.leave();  // the rest needs no other rank
  if (world.rank() > 0) return;
  const auto embedded = [&](const datasets::Split& split) {
    return training::Labelled{training::embed(encoder, split.images, augmentation.statistics),
                              split.labels};
  };
  std::printf("kNN accuracy %.1f%%\n",
              100 * training::knn_accuracy(embedded(data.train), embedded(data.test)));
}

}  // namespace

int main(int argc, char** argv) try {
  train(argc > 1 ? std::stol(argv[1]) : 1000, argc > 2 ? argv[2] : "fashion-mnist");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
