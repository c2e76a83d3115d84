// The files in configs/, against ten steps of their sources' own code in f64. A fixture in
// tests/fixtures/recipes names its source's commit and the flags of the run, and has
//
//   losses       the source's at each step, from weft's initial weights, views and random draws
//   projections  of each final parameter, in the order of weft's names; see `projections_of`
//   initial      the mean and standard deviation of each as the source initialises it
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

/// Sixteen colour images, each a smooth pattern with some noise.
Tensor recipe_images() {
  manual_seed(0);
  const Tensor smooth = resize(rand({16, 3, 3, 3}, f64), 40);
  return (200 * smooth + 55 * rand({16, 3, 40, 40}, f64)).to(DType::u8);
}

/// Onto the vectors cos(i · θ) / √n, for θ = 0, 1 and √2.
Tensor projections_of(const Tensor& parameter) {
  const Tensor angles =
      tensor<double>({0, 1, std::sqrt(2.0)}, {3, 1}) * arange(parameter.size()).to(DType::f64);
  return matmul(cos(angles), flatten(parameter)) / std::sqrt(static_cast<double>(parameter.size()));
}

/// Two samples of one distribution agree within a few standard errors.
void check_distribution(const Tensor& parameter, const Values& source) {
  const double error = 1e-7 + 7 * source[1] / std::sqrt(static_cast<double>(parameter.size()));
  CHECK(std::abs(mean(parameter).item<double>() - source[0]) < error);
  CHECK(std::abs(stddev(flatten(parameter), 0, {.correction = 0}).item<double>() - source[1]) <
        error);
}

void check_recipe(const fs::path& file, const std::string& split = "") {
  const io::Metadata about = io::load_safetensors_metadata(file);
  const NamedTensors expected = io::load_safetensors(file);
  INFO(file.stem().string(), " ", split);
  const Workspace here;
  const Tensor images = recipe_images();
  io::save_npy(here / "images.npy", images);
  const std::string config = WEFT_SOURCE_ROOT "/configs/" + about.at("config");
  CHECK(read_file(config) == has(about.at("commit").substr(0, 7)));
  here.succeeds(
      "weft train --data images.npy --out run --no-eval --no-report --dtype f64 --steps 10 "
      "--config '" +
      config + "' " + about.at("flags") + " " + split);
  const Tensor taken = weft::tensor(here.metric("run", "loss"));
  CHECK(max(abs(taken - expected.at("losses")) / clamp(abs(taken), 1, INFINITY)).item<double>() <
        1e-8);

  training::Settings settings = training::options_of_run(here / "run").value().settings;
  settings.parallel = "replicate";
  const training::Trainer start(datasets::Images(images), settings);
  std::map<std::string, Tensor> initial;
  for (const auto& [name, value] : start.method().named_parameters()) initial[name] = value;
  REQUIRE(std::ssize(initial) == expected.at("projections").shape()[0]);
  const NamedTensors last = io::load_checkpoint(here / "run/checkpoints", 10).parts.at("method");
  const NoGrad no_grad;
  for (std::int64_t row = 0; const auto& entry : initial) {
    INFO(entry.first);
    const Tensor difference =
        projections_of(last.at(entry.first)) - select(expected.at("projections"), 0, row);
    CHECK(max(abs(difference)).item<double>() < 1e-8);
    check_distribution(entry.second, values(select(expected.at("initial"), 0, row++)));
  }
}

/// Returns how many there are.
int check_recipes(const std::string& prefix) {
  int count = 0;
  for (const auto& entry : fs::directory_iterator(fixtures_folder() / "recipes")) {
    if (!entry.path().filename().string().starts_with(prefix)) continue;
    check_recipe(entry.path());
    ++count;
  }
  return count;
}

}  // namespace

TEST_CASE("the ImageNet configs take their sources' steps, with a small encoder") {
  CHECK(check_recipes("imagenet-") == 14);
}

TEST_CASE("the configs take those steps on shards and in micro-batches too") {
  const fs::path folder = fixtures_folder() / "recipes";
  check_recipe(folder / "imagenet-barlow.safetensors", "--ranks 3 --parallel shard");
  for (const char* method : {"dino", "dinov2", "msn"})
    check_recipe(folder / ("imagenet-" + std::string(method) + ".safetensors"),
                 "--ranks 3 --parallel shard --micro-batch 2");
}

TEST_CASE("the CIFAR-10 configs take their sources' steps" *
          doctest::skip(count_from("WEFT_TEST_FULL_RECIPES", 0) == 0)) {
  CHECK(check_recipes("cifar10-") == 13);
}

}  // namespace weft::test
