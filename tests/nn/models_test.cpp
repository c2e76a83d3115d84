// ResNets against torchvision's, and ViTs against timm's.
#include "tests/support/support.h"

namespace weft::test {
namespace {

nn::ResNet basic() {
  return nn::ResNet({.blocks = {2, 1}, .width = 3}, {.classes = 5, .channels = 2});
}
nn::ResNet bottleneck() {
  return nn::ResNet({.blocks = {2, 1}, .bottleneck = true, .width = 2},
                    {.classes = 5, .channels = 2, .small_stem = true});
}
nn::ViT vit() {
  return nn::ViT({.width = 8, .depth = 2, .heads = 2},
                 {.classes = 5, .channels = 2, .size = 8, .patch = 4});
}

void start(nn::Module& model, const NamedTensors& expected, DType dtype) {
  model.to(dtype);
  model.to(device());
  model.load_state_dict(under(expected, "before/"));
}

Tensor loss_at(int step, nn::Module& model, const NamedTensors& expected) {
  const Tensor images =
      select(expected.at("images"), 0, step % 3).to(model.parameters()[0].dtype());
  return losses::cross_entropy(model(images), select(expected.at("labels"), 0, step % 3), {},
                               {.label_smoothing = 0.1});
}

template <class Optimizer>
void compare_training(nn::Module&& model, const std::string& name, const auto& options) {
  CAPTURE(name);
  const NamedTensors expected = under(fixture("models"), name + "/");
  start(model, expected, DType::f64);
  Optimizer optimizer(model.parameters(), options);
  for (int step = 0; step < 20; ++step) {
    const Tensor loss = loss_at(step, model, expected);
    CHECK(gap(loss, select(expected.at("losses"), 0, step)) < 1e-8);
    optimizer.step(backward(loss));
  }
  CHECK(gap(model.state_dict(), under(expected, "after/")) < 1e-8);
  model.eval();
  CHECK(gap(model(select(expected.at("images"), 0, 0).to(DType::f64)), expected.at("evaluated")) <
        1e-8);
}

void compare_layout(const nn::Module& model, const std::string& name) {
  const NamedTensors expected = under(fixture("layouts"), name + "/");
  std::string names;
  for (std::int64_t row = 0; const auto& entry : model.state_dict()) {
    INFO(name, ": ", entry.first);
    names += entry.first + " " + to_string(entry.second.shape()) + "\n";
    const Tensor x = entry.second.to(DType::f64);
    const Values theirs = values(select(expected.at("moments"), 0, row++));
    // Both are samples, so this is five standard errors of their difference.
    const double noise = 5 * theirs[1] * std::sqrt(2 / static_cast<double>(x.size()));
    CHECK(std::abs(mean(x).item<double>() - theirs[0]) <= noise);
    CHECK(std::abs(sqrt(mean(square(x))).item<double>() - theirs[1]) <= noise);
  }
  const auto bytes = expected.at("names").to_vector<std::uint8_t>();
  CHECK(names == std::string(bytes.begin(), bytes.end()));
}

}  // namespace

TEST_CASE("twenty steps of a small ResNet and a small ViT match PyTorch's") {
  const optim::SGDOptions sgd{.lr = 0.02, .momentum = 0.9, .weight_decay = 1e-3, .nesterov = true};
  compare_training<optim::SGD>(basic().clone(), "basic", sgd);
  compare_training<optim::SGD>(bottleneck(), "bottleneck", sgd);
  compare_training<optim::AdamW>(vit().clone(), "vit", optim::AdamWOptions{.lr = 0.003});
}

TEST_CASE("the models learn in mixed precision as they do in full precision") {
  if (!has_bf16()) return;
  const auto compare = [](nn::Module&& model, const std::string& name) {
    const NamedTensors expected = under(fixture("models"), name + "/");
    std::array<Values, 2> losses;
    for (const bool is_mixed : {false, true}) {
      start(model, expected, DType::f32);
      optim::AdamW optimizer(model.parameters(), {.lr = 0.003});
      const MixedPrecision precision(is_mixed);
      for (int step = 0; step < 10; ++step) {
        const Tensor loss = loss_at(0, model, expected);
        losses[is_mixed ? 1 : 0].push_back(loss.item<double>());
        optimizer.step(backward(loss));
      }
    }
    CAPTURE(name);
    CHECK(losses[1].back() < 0.95 * losses[1].front());
    CHECK(gap(losses[0], losses[1]) < 0.02);
    CHECK(losses[0] != losses[1]);
  };
  compare(basic(), "basic");
  compare(vit(), "vit");
}

TEST_CASE("the models have torchvision's and timm's names, shapes and initialisation" *
          cpu_only()) {
  manual_seed(0);
  compare_layout(nn::resnet18(), "resnet18");
  compare_layout(nn::resnet34(), "resnet34");
  compare_layout(nn::resnet50(), "resnet50");
  compare_layout(nn::vit_tiny(), "vit_tiny");
  compare_layout(nn::vit_small(), "vit_small");
}

TEST_CASE("a model without classes gives features, takes zero rows, and refuses other images") {
  nn::ResNet resnet = placed(nn::ResNet({.blocks = {1, 1}, .width = 2}, {.classes = 0}));
  nn::ViT transformer =
      placed(nn::ViT({.width = 4, .depth = 2, .heads = 2},
                     {.classes = 0, .size = {4, 8}, .patch = 4, .stochastic_depth = 0.5}));
  for (const std::int64_t rows : {0, 2}) {
    CHECK(resnet(ones({rows, 3, 4, 8})).shape() == Shape{rows, 4});
    CHECK(transformer(ones({rows, 3, 4, 8})).shape() == Shape{rows, 4});
  }
  CHECK(backward(sum(transformer(ones({0, 3, 4, 8})))).size() == transformer.parameters().size());
  CHECK(error_of([&] {
          transformer(ones({2, 3, 8, 4}));
        }) == has("ViT", "[batch, 3, 4, 8]", "[2, 3, 8, 4]"));
  CHECK(error_of([] { nn::vit_tiny({.size = 30}); }) == has("ViT", "16", "30"));
}

TEST_CASE("a ViT does not see masked patches, and without a class token gives their mean") {
  nn::ViT vit =
      placed(nn::ViT({.width = 8, .depth = 1, .heads = 2, .registers = 1, .class_token = false},
                     {.classes = 0, .channels = 1, .size = 4, .patch = 2}));
  const Tensor images = randn({1, 1, 4, 4});
  const Tensor other = cat({slice(images, 2, 0, 2), randn({1, 1, 2, 4})}, 2);
  const Tensor lower = tensor<bool>({false, false, true, true}, {1, 4});
  const Tensor token = randn({1, 8});
  CHECK(gap(vit.masked_tokens(images, lower, token), vit.masked_tokens(other, lower, token)) <
        1e-6);
  CHECK(gap(vit.masked_tokens(images, ~lower, token), vit.masked_tokens(other, ~lower, token)) >
        0.01);
  CHECK(vit.tokens(images).shape() == Shape{1, 4, 8});
  CHECK(gap(vit(images), mean(vit.tokens(images), 1)) < 1e-6);
}

TEST_CASE("sine-cosine positions have a patch's column first, and then its row") {
  const Values last = values(select(nn::sincos_positions({2, 3}, 8), 0, 5));
  CHECK(gap(last, {std::sin(2), std::sin(0.02), std::cos(2), std::cos(0.02), std::sin(1),
                   std::sin(0.01), std::cos(1), std::cos(0.01)}) < 1e-7);
}

TEST_CASE("a ViT sees only the patches that are kept, in any order") {
  nn::ViT vit = placed(nn::ViT({.width = 8, .depth = 1, .heads = 2},
                               {.classes = 0, .channels = 1, .size = 4, .patch = 2}));
  vit.to(DType::f64);
  const Tensor images = randn({1, 1, 4, 4}, f64);
  CHECK(gap(vit.tokens(images, tensor<std::int64_t>({3, 0, 2, 1}, {1, 4})),
            index_select(vit.tokens(images), 1, tensor<std::int64_t>({0, 4, 1, 3, 2}))) < 1e-13);
  const Tensor top = tensor<std::int64_t>({1, 0}, {1, 2});
  const Tensor other_below = cat({slice(images, 2, 0, 2), randn({1, 1, 2, 4}, f64)}, 2);
  CHECK(gap(vit.tokens(other_below, top), vit.tokens(images, top)) == 0);
}

}  // namespace weft::test
