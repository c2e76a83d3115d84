// The trainer's step as a CUDA graph. Each test has a new process, whose GPU has had one thread.
#include <thread>

#include "tests/support/support.h"

namespace weft::test {
namespace {

/// It has 12 steps an epoch.
training::Trainer small_trainer(bool by_graph, training::Settings settings) {
  setenv("WEFT_CUDA_GRAPHS", by_graph ? "1" : "0", 1);
  manual_seed(0);
  settings.steps = 40;
  settings.batch = 4;
  return {(256 * rand({48, 1, 8, 8})).to(DType::u8), settings};
}

/// A trainer, and what it has reported.
struct Training {
  void run(std::int64_t steps, const std::function<void(std::int64_t step)>& then = {}) {
    trainer.run(steps, [&](const training::StepReport& report) {
      numbers.insert(numbers.end(), {report.loss, report.grad_norm});
      if (report.times.forward == 0) ++replays;
      if (then) then(report.step);
    });
  }

  training::Trainer trainer;
  Values numbers = {};
  int replays = 0;
};

/// Checks that `program` gives the same bits with and without graphs, and returns the replays.
int replays_in(const training::Settings& settings, const std::function<void(Training&)>& program) {
  Training eager{small_trainer(false, settings)};
  Training captured{small_trainer(true, settings)};
  program(eager);
  program(captured);
  CHECK(eager.replays == 0);
  CHECK(captured.numbers == eager.numbers);
  for (const auto& [name, part] : eager.trainer.checkpoint().parts)
    CHECK(gap(captured.trainer.checkpoint().parts.at(name), part) == 0);
  return captured.replays;
}

}  // namespace

TEST_CASE("replayed steps give the bits of eager ones, across a measured step and an epoch") {
  on_ranks({1}, [](const dist::Group&) {
    // Of the steps 0 to 14, 2 is captured, and 0, 1, 10, 12 and 14 are eager.
    CHECK(replays_in({}, [](Training& one) { one.run(15); }) == 9);
  });
}

TEST_CASE("each method that may be captured is replayed, with any optimizer and with clipping") {
  on_ranks({1}, [](const dist::Group&) {
    const auto six_steps = [](Training& one) { one.run(6); };
    const DType narrow = has_bf16() ? DType::bf16 : DType::f32;
    CHECK(replays_in({.method = "vicreg", .optimizer = "lars", .clip = 1}, six_steps) == 2);
    CHECK(replays_in({.method = "simsiam", .dtype = narrow, .optimizer = "sgd"}, six_steps) == 2);
  });
}

TEST_CASE("a replay changes no checkpoint, no copy of a weight, and no tensor made since") {
  on_ranks({1}, [](const dist::Group&) {
    const auto program = [](Training& one) {
      one.run(5);
      const io::Checkpoint saved = one.trainer.checkpoint();
      const Values moment = values(saved.parts.at("optimizer").at("0.state0"));
      const Tensor weight = one.trainer.method().parameters().front();
      std::vector<std::pair<Tensor, Values>> kept;
      one.run(15, [&](std::int64_t step) {
        for (const std::int64_t size : {1, 64, 256, 2'048})
          kept.emplace_back(ones({size}), Values(size, 1));
        if (step == 7) kept.emplace_back(detach(weight), values(weight));
      });
      for (const auto& [tensor, then] : kept) CHECK(values(tensor) == then);
      CHECK(values(saved.parts.at("optimizer").at("0.state0")) == moment);
      one.trainer.resume(saved);
      one.run(5);
    };
    CHECK(replays_in({}, program) > 4);
  });
}

TEST_CASE("a step that cannot be replayed runs as usual") {
  on_ranks({1}, [](const dist::Group&) {
    const auto five_steps = [](Training& one) { one.run(5); };
    CHECK(replays_in({.method = "byol"}, five_steps) == 0);
    // Its random numbers show only in the middle of the capture.
    CHECK(replays_in({.model = "vit_mini", .options = {{"stochastic_depth", 0.5}}}, five_steps) ==
          0);
    std::thread([] { ones({2}); }).join();
    CHECK(replays_in({}, five_steps) == 0);
  });
}

}  // namespace weft::test
