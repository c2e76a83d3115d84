// Usage: weft run -n 2 global [ROUNDS]
// Times training steps on global tensors beside the same steps on each rank's own rows, with
// explicit collectives. The two forms take turns on one model, so both meet the same noise.
#include <weft/weft.h>

#include <chrono>
#include <cstdio>

namespace {

using namespace weft;

/// The loss of some inputs and targets. The group is of one rank if those are global.
using Loss = std::function<Tensor(const Tensor&, const Tensor&, const dist::Group&)>;

struct Row {
  const char* name;
  nn::Module& model;
  Tensor inputs;
  Tensor targets;
  Loss loss;
};

void compare(const Row& row, const dist::Group& world, int rounds) {
  row.model.to(world.device());
  row.model.replicate(world);
  optim::AdamW optimizer(row.model.parameters(), {.lr = 1e-5});
  const auto seconds_of_step = [&](bool is_global) {
    const auto split = [&](const Tensor& whole) {
      const auto [begin, end] = world.share(whole.shape()[0]);
      return is_global ? dist::distribute(whole, world) : slice(whole, 0, begin, end);
    };
    const auto start = std::chrono::steady_clock::now();
    const Tensor loss =
        row.loss(split(row.inputs), split(row.targets), is_global ? dist::Group() : world);
    optimizer.step(backward(loss));
    std::ignore = loss.item<double>();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const std::int64_t gathers = dist::implicit_gathers(world);
  std::vector<double> ratios;
  double total = 0;
  for (int round = -2; round < rounds; ++round) {
    const bool is_global_first = round % 2 == 0;
    const double first = seconds_of_step(is_global_first);
    const double second = seconds_of_step(!is_global_first);
    if (round < 0) continue;
    ratios.push_back(is_global_first ? first / second : second / first);
    total += first + second;
  }
  std::ranges::sort(ratios);
  if (world.rank() > 0) return;
  std::printf("%-14s %8.1f %8.3f %6.3f to %5.3f %8ld\n", row.name, 500 * total / rounds,
              ratios[rounds / 2], ratios[rounds / 4], ratios[3 * rounds / 4],
              dist::implicit_gathers(world) - gathers);
}

}  // namespace

int main(int argc, char** argv) try {
  const int rounds = std::max(argc > 1 ? std::stoi(argv[1]) : 40, 1);
  const dist::Group world = dist::init();
  if (world.size() == 1) throw InputError("start it on several ranks: weft run -n 2 global");
  if (world.rank() == 0) std::puts("Model          Step, ms   Global    Quartiles   Gathers");
  const Device device = world.device();
  const Tensor images = randn({32, 3, 32, 32}, {.device = device});
  const Tensor labels = randint(0, 10, {32}, device);
  const auto classifying = [](nn::Module& model) -> Loss {
    return [&model](const Tensor& x, const Tensor& y, const dist::Group& group) {
      return losses::cross_entropy(reshape(model(x), {y.size(), -1}), flatten(y), group);
    };
  };

  nn::ResNet resnet = nn::resnet18({.classes = 10, .small_stem = true});
  compare({"ResNet-18", resnet, images, labels, classifying(resnet)}, world, rounds);
  nn::ViT vit = nn::vit_tiny({.classes = 10, .size = 32, .patch = 4});
  compare({"ViT-tiny", vit, images, labels, classifying(vit)}, world, rounds);

  nn::Sequential gpt{nn::Embedding(256, 96)};  // the sizes of examples/gpt.cpp
  for (int i = 0; i < 3; ++i) gpt.add(nn::TransformerBlock(96, 4, {.causal = true}));
  gpt.add(nn::Sequential{nn::LayerNorm(96), nn::Linear(96, 256, {.bias = false})});
  const Tensor text = randint(0, 256, {16, 64}, device);
  compare({"GPT", gpt, text, roll(text, 1, 1), classifying(gpt)}, world, 10 * rounds);

  nn::Sequential encoder = nn::small_encoder(1, 28);
  const Loss twins = [&](const Tensor& a, const Tensor& b, const dist::Group& group) {
    const std::vector<Tensor> z = split(encoder(cat({a, b})), a.shape()[0]);
    return losses::barlow_twins(z[0], z[1], group);
  };
  const Tensor views = randn({128, 1, 28, 28}, {.device = device});
  compare({"Barlow Twins", encoder, views, flip(views, 3), twins}, world, 5 * rounds);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
