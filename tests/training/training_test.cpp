#include "tests/support/support.h"

namespace weft::test {
namespace {

Tensor first_images(std::int64_t count) {
  static const Tensor all = datasets::load("fashion-mnist", {.images_only = true}).train.images;
  return slice(all, 0, 0, count);
}

Tensor hundred_noise_images() {
  manual_seed(0);
  return (256 * rand({100, 1, 12, 12})).to(DType::u8);
}

}  // namespace

TEST_CASE("kNN predicts what lightly's does") {
  const NamedTensors data = under(fixture("training"), "knn/");
  const training::Labelled bank{data.at("bank"), data.at("labels")};
  CHECK(training::knn_accuracy(bank, {data.at("queries"), data.at("predicted")}) == 1);
  CHECK(training::knn_accuracy(bank, {data.at("queries"), data.at("predicted")}, {.k = 1}) < 1);
}

TEST_CASE("kNN counts each row once across its blocks, and lowers k to fit" * cpu_only()) {
  manual_seed(0);
  const Tensor points = randn({4200, 16});
  const Tensor wrong_after_3000 = cat({arange(3000), zeros({1200}, {.dtype = DType::i64})});
  CHECK(training::knn_accuracy({points, arange(4200)}, {points, wrong_after_3000}, {.k = 1}) ==
        3000.0 / 4200);
  CHECK(training::knn_accuracy({eye(3), arange(3)}, {eye(3), arange(3)}) == 1);
  CHECK(error_of([] {
          training::knn_accuracy({eye(3), arange(2)}, {eye(3), arange(3)});
        }) == has("knn_accuracy", "[3, 3]", "[2]"));
  CHECK(error_of([] {
          training::knn_accuracy({eye(3) / 0, arange(3)}, {eye(3), arange(3)});
        }) == has("finite"));
}

TEST_CASE("the linear probe learns what is linear, at any scale, and nothing else") {
  manual_seed(0);
  const auto split = [](bool learnable) {
    const Tensor labels = (2 * rand({300})).to(DType::i64);
    const Tensor signal = reshape(labels.to(DType::f32), {300, 1}) * (learnable ? 1 : 0);
    return training::Labelled{cat({50 + 0.1 * signal, 1000 * randn({300, 1}), ones({300, 1})}, 1),
                              labels};
  };
  CHECK(training::linear_probe_accuracy(split(true), split(true)) == 1);
  CHECK(training::linear_probe_accuracy(split(false), split(false)) < 0.62);
}

TEST_CASE("embed uses evaluation mode, and then puts the mode back") {
  const Tensor images = (256 * rand({300, 1, 2, 2})).to(DType::u8);
  nn::BatchNorm fresh(1, {.eps = 0});  // the identity, in evaluation
  fresh.to(device());
  CHECK(gap(training::embed(fresh, images, {}), flatten(images, 1).to(DType::f32) / 255) < 1e-7);
  CHECK(fresh.is_training());
}

TEST_CASE("the same seed and thread count give the same bits, and another seed does not" *
          cpu_only()) {
  const auto trained = [](std::uint64_t seed) {
    training::Trainer trainer(first_images(256), {.steps = 3, .seed = seed});
    while (!trainer.is_done()) trainer.step();
    return trainer.encoder().state_dict();
  };
  const NamedTensors first = trained(1);
  CHECK(gap(trained(1), first) == 0);
  CHECK(gap(trained(2), first) > 0.01);
}

TEST_CASE("training lowers the loss, and a steady-state step asks the system for no memory" *
          cpu_only()) {
  training::Trainer trainer(first_images(400), {.epochs = 10});
  CHECK(trainer.steps() == 30);
  const double first = trainer.step().loss;
  for (int step = 1; step < 10; ++step) trainer.step();
  const MemoryUse steady = memory_use();
  training::StepReport last{};
  while (!trainer.is_done()) last = trainer.step();
  CHECK(last.epoch == 10);
  CHECK(last.loss < 0.9 * first);
  CHECK(memory_use().allocations == steady.allocations);
  CHECK(memory_use().in_use == steady.in_use);
}

TEST_CASE("run reports what single steps do, and no step from a divergence on changes a weight") {
  const Tensor images = slice(hundred_noise_images(), 0, 0, 12);
  training::Trainer single(images, {.steps = 5, .batch = 4});
  training::Trainer together(images, {.steps = 5, .batch = 4});
  together.run(5, [&](const training::StepReport& report) {
    const training::StepReport expected = single.step();
    CHECK(report.step == expected.step);
    CHECK(report.epoch == expected.epoch);
    CHECK(report.loss == expected.loss);
  });
  CHECK(single.is_done());
  CHECK(error_of([&] { together.step(); }) == has("all 5 steps are done"));

  const training::Settings wild{.steps = 9, .batch = 4, .lr = 1e9};
  training::Trainer diverging(images, wild);
  std::int64_t good = 0;
  const std::string message = error_of<training::Diverged>(
      [&] { diverging.run(9, [&](const auto& report) { good = report.step; }); });
  CHECK(message == has("diverged at step " + std::to_string(good + 1)));
  CHECK(error_of([&] { diverging.step(); }) == message);
  CHECK(error_of([&] { diverging.run(10, {}); }) == has("10 steps", "left"));
  // The first weights are huge, so variances overflow; but a step along NaN would have reached
  // them.
  CHECK(error_of([&] { diverging.encoder(); }) == has("running_var is not finite"));
}

TEST_CASE("ranks match one process across epochs, and taking the encoder changes nothing") {
  on_ranks({3}, [](const dist::Group& world) {
    const training::Settings settings{.steps = 5, .batch = 47, .dtype = DType::f64};
    training::Trainer whole(hundred_noise_images(), settings);
    training::Trainer split(hundred_noise_images(), settings, world);
    while (!whole.is_done()) {
      CHECK(gap(Values{split.step().loss}, {whole.step().loss}) < 1e-10);
      if (world.rank() == 1) split.encoder();
    }
    CHECK(gap(split.encoder().state_dict(), whole.encoder().state_dict()) < 1e-9);
  });
}

}  // namespace weft::test
