#include "tests/support/pictures.h"

namespace weft::test {
namespace {

training::Settings five_steps(const std::string& method) {
  training::Settings settings = training::defaults_for(method);
  settings.steps = 5;
  settings.batch = 4;
  settings.size = 8;
  settings.device = device();
  return settings;
}

}  // namespace

TEST_CASE("a trainer that resumes takes the steps of an uninterrupted one, to the bit") {
  std::vector<Tensor> all;
  all.reserve(12);
  for (int i = 0; i < 12; ++i) all.push_back(scene(i, 10, 12));
  const datasets::Images in_memory(stack(all));
  const datasets::Images loaded(12, [&](std::int64_t index) { return all[index]; });
  std::vector<std::string> methods = training::method_names();
  methods.resize(10);  // weft's own
  if (tests_a_gpu()) methods = {"moco"};
  for (const std::string& method : methods) {
    for (const datasets::Images& images : {in_memory, loaded}) {
      CAPTURE(method);
      training::Trainer unbroken(images, five_steps(method));
      unbroken.run(2, {});
      const TemporaryFolder folder;
      io::save_checkpoint(folder.path(), unbroken.checkpoint());
      unbroken.run(3, {});
      const Tensor noise = rand({2});

      training::Trainer resumed(images, five_steps(method));
      resumed.resume(*io::load_last_checkpoint(folder.path()));
      CHECK(resumed.step().step == 3);
      resumed.run(2, {});
      CHECK(gap(resumed.method().state_dict(), unbroken.method().state_dict()) == 0);
      CHECK(gap(rand({2}), noise) == 0);
    }
  }
}

TEST_CASE("a checkpoint of another trainer is refused" * cpu_only()) {
  const datasets::Images images(
      stack({scene(0, 8, 8), scene(1, 8, 8), scene(2, 8, 8), scene(3, 8, 8)}));
  training::Trainer trainer(images, five_steps("barlow"));
  CHECK(error_of<InputError>([&] {
          trainer.resume(training::Trainer(images, five_steps("moco")).checkpoint());
        }) == has("queue"));
  CHECK(error_of<InputError>([&] { trainer.resume({}); }) == has("no part 'method'"));
}

}  // namespace weft::test
