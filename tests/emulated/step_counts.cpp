// Usage: step-counts [resnet50:adamw | resnet50:lars | vit_small:adamw]...
// Prints the launches and the GB moved of a steady training step, in bf16 on 256 images of 224 ×
// 224. The CUDA backend queues its real launches on the emulated device, which only counts them.
// docs/gpu.md gives the rules of the count.
#include <weft/weft.h>

#include <cstdlib>

#include "tests/emulated/inspect.h"

namespace {

using namespace weft;

/// As in SimCLR, LARS neither adapts nor decays biases and norms.
std::unique_ptr<optim::Optimizer> lars_for(std::vector<Tensor> parameters) {
  auto lars = std::make_unique<optim::LARS>(
      parameters, optim::LARSOptions{.lr = 0.01, .weight_decay = 1e-6, .trust = 0.02});
  std::erase_if(parameters, [](const Tensor& parameter) { return parameter.ndim() > 1; });
  lars->add_group(parameters, {.weight_decay = 0, .adapt = false});
  return lars;
}

void count(const std::string& name, nn::Module&& model, bool with_lars) {
  const Device gpu = Device::cuda(0);
  model.to(gpu);
  const std::unique_ptr<optim::Optimizer> optimizer =
      with_lars ? lars_for(model.parameters()) : std::make_unique<optim::AdamW>(model.parameters());
  const Tensor images = permute(zeros({256, 224, 224, 3}, {.device = gpu}), {0, 3, 1, 2});
  const Tensor labels = zeros({256}, {DType::i64, gpu});
  const auto step = [&] {
    const MixedPrecision precision;
    optimizer->step(backward(losses::cross_entropy(model(images), labels)));
  };
  step();
  const emulated::Counts before = emulated::counts();
  step();
  const emulated::Counts after = emulated::counts();

  // The device has counted the weights and the optimizer's state once, but they are also written.
  std::int64_t bytes = after.bytes - before.bytes;
  for (const Tensor& parameter : model.parameters())
    bytes += parameter.size() * (with_lars ? 8 : 12);
  std::printf("%-16s %5d launches %6.1f GB\n", name.c_str(),
              static_cast<int>(after.launches - before.launches), static_cast<double>(bytes) / 1e9);
}

}  // namespace

int main(int argc, char** argv) {
  // Without the cache, each array has a block of exactly its size.
  setenv("WEFT_MEMORY_CACHE", "0", 1);
  setenv("WEFT_EMULATED_DRY", "1", 1);
  setenv("WEFT_CUDA_LIBRARY", WEFT_EMULATED_LIBRARY, 1);
  setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names = {"resnet50:adamw", "resnet50:lars", "vit_small:adamw"};
  for (const std::string& name : names) {
    if (name == "resnet50:adamw" || name == "resnet50:lars") {
      count(name, nn::resnet50({.classes = 1000}), name.ends_with("lars"));
    } else if (name == "vit_small:adamw") {
      count(name, nn::vit_small({.classes = 1000}), /*with_lars=*/false);
    } else {
      std::fprintf(stderr, "step-counts: there is no step %s; give no name for all\n",
                   name.c_str());
      return 2;
    }
  }
}
