// `weft train` on a GPU takes the CPU's path.
#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

const std::string train = "weft train --data fashion --batch 16 --no-eval ";

/// Three steps in f64, which go by im2col, and the first in f32, which goes by cuDNN.
void check_against_cpu(const Workspace& here, const std::string& flags,
                       const std::string& f32_flags = "") {
  const std::string start = "weft train --no-eval --no-report --overwrite " + flags;
  const std::string in_f64 = start + " --dtype f64 --steps 3";
  const std::string in_f32 = start + " --steps 1 " + f32_flags;
  for (const auto& [command, steps, tolerance] : {std::tuple{in_f64, 3, 1e-8}, {in_f32, 1, 1e-4}}) {
    here.succeeds(command + " --device cpu --out cpu");
    const Outcome outcome = here.succeeds(command + " --out gpu");
    CHECK(outcome.out == has("Device: cuda:0"));
    CHECK(outcome.errors.empty());
    here.check_same_steps("cpu", "gpu", steps, tolerance);
  }
}

}  // namespace

TEST_CASE("training steps on a folder of small colour photographs match the CPU's") {
  const Workspace here;
  if (const char* folder = std::getenv("WEFT_TEST_DATA"))
    return check_against_cpu(here, "--data '" + std::string(folder) + "'");
  write_classes(here / "photos", 32, 32, 32);
  check_against_cpu(here, "--data photos --batch 16");
}

TEST_CASE("ResNet-18's steps on JPEGs of 224 by 224 match the CPU's" *
          doctest::skip(!at_full_size())) {
  const Workspace here;
  write_classes(here / "photos", 4, 240, 320);
  // With batch statistics, rounding to f32 moves an untrained ResNet's gradient norm by up to 1e-3,
  // on the CPU too. With frozen statistics it moves by about 1e-5.
  check_against_cpu(here, "--data photos --batch 4 --model resnet18 --size 224",
                    "--set frozen_batch_norm=1");
}

TEST_CASE("three steps in f64 match the CPU's, on one rank and on three unequal ones") {
  const Workspace here;
  here.add_fashion(40);  // so that the third step starts an epoch
  const std::string steps = train + "--dtype f64 --steps 3 ";
  here.succeeds(steps + "--device cpu --out cpu");
  for (const std::string run : {"--out one", "--device cuda --ranks 3 --out three"}) {
    CHECK(here.succeeds(steps + run).out == has("Device: cuda:0"));
    const std::string name = run.substr(run.rfind(' ') + 1);
    here.check_same_steps("cpu", name, 3, 1e-8);
    CHECK(gap(here.weights("cpu"), here.weights(name)) < 1e-8);
    CHECK(gap(here.encoder("cpu"), here.encoder(name)) < 1e-8);
  }
}

TEST_CASE("the first step in f32 matches the CPU's") {
  const Workspace here;
  here.add_fashion(16);
  here.succeeds(train + "--steps 1 --device cpu --out cpu && " + train +
                "--steps 1 --device cuda --out gpu");
  here.check_same_steps("cpu", "gpu", 1, 1e-4);
}

TEST_CASE("weft check passes on the GPU, and a sharded run matches the CPU's") {
  const Workspace here;
  CHECK(here.succeeds("weft check --device cuda --method dino").out ==
        has("Device: cuda:0", "6 of 6 agree"));
  const std::string steps = "weft train --data data --batch 16 --no-eval --dtype f64 --steps 2 ";
  here.succeeds(steps + "--device cpu --out cpu && " + steps +
                "--device cuda --ranks 2 --parallel shard --out gpu");
  here.check_same_steps("cpu", "gpu", 2, 1e-8);
}

TEST_CASE("a run is scored on the GPU as on the CPU") {
  const Workspace here;
  here.succeeds("weft train --data data --batch 16 --steps 2 --device cpu --out run");
  CHECK(here.succeeds("weft eval run --device cuda").out ==
        here.succeeds("weft eval run --device cpu").out);
}

TEST_CASE("a divergence that the host reads late stops every rank at the step where it happened") {
  const Workspace here;
  const std::string diverging =
      "weft train --data data --batch 16 --steps 9 --no-eval --lr 1e30 --overwrite --out run ";
  const std::string on_cpu = shell(here, diverging + "--device cpu").errors;
  const std::string step = on_cpu.substr(0, on_cpu.find(": the loss"));
  CHECK(step == has("diverged at step"));
  for (const char* ranks : {"1", "2"}) {
    const Outcome outcome = shell(here, diverging + "--device cuda --ranks " + ranks);
    CHECK(outcome.status == 1);
    CHECK(outcome.errors == has(step + ":"));
    CHECK(here.summary("run")["status"] == "failed");
  }
}

}  // namespace weft::test
