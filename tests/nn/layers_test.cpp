#include <sstream>

#include "tests/support/support.h"

namespace weft::test {
namespace {

NamedTensors expected() { return under(fixture("models"), "layers/"); }

template <class Layer>
Layer loaded(Layer layer, const std::string& name) {
  layer.to(DType::f64);
  layer.load_state_dict(under(expected(), name + "/"));
  return placed(std::move(layer));
}

double mean_of(const Tensor& x) { return mean(x.to(DType::f64)).item<double>(); }

}  // namespace

TEST_CASE("multi-head attention follows PyTorch's, causal, and across two sequences with a mask") {
  const NamedTensors all = expected();
  CHECK(
      gap(loaded(nn::MultiheadAttention(6, 2, {.causal = true}), "attention").clone()(all.at("x")),
          all.at("causal")) < 1e-13);
  CHECK(gap(loaded(nn::MultiheadAttention(6, 2), "attention")
                .attend(all.at("x"), all.at("context"), all.at("mask")),
            all.at("cross")) < 1e-13);
  CHECK(error_of([] { nn::MultiheadAttention(6, 4); }) == has("heads must divide", "4", "6"));
}

TEST_CASE("weight norm starts as its layer, and follows PyTorch's") {
  const NamedTensors all = expected();
  const auto compare = [&](auto layer, const std::string& name, const Tensor& x) {
    layer.to(device());
    const Tensor before = layer(x.to(DType::f32));
    nn::WeightNorm wrapped(std::move(layer));
    CHECK(gap(wrapped(x.to(DType::f32)), before) < 1e-6);
    nn::WeightNorm normed = loaded(wrapped.clone(), name);
    CHECK(gap(normed(x), all.at("normed " + name)) < 1e-13);
    CHECK(gap(named(backward(sum(square(normed(x)))), normed), under(all, name + " gradients/")) <
          1e-13);
  };
  compare(nn::Linear(6, 4), "linear", all.at("x"));
  compare(nn::Conv2d(2, 3, 3, {.stride = 2, .padding = 1}), "conv", all.at("images"));
}

TEST_CASE("the small layers are their ops, with their settings, and so are their clones") {
  manual_seed(0);
  const Tensor x = randn({2, 4, 6, 6});
  const auto is = [&](const auto& layer, const Tensor& result) {
    return gap(placed(layer.clone())(x), result) == 0;
  };
  CHECK(is(nn::LayerNorm(6, {.eps = 0.5}), layer_norm(x, {}, {}, 0.5)));
  CHECK(is(nn::RMSNorm(6, {.eps = 0.5}), rms_norm(x, {}, 0.5)));
  CHECK(is(nn::GroupNorm(2, 4, {.eps = 0.5}), group_norm(x, 2, {}, {}, 0.5)));
  CHECK(is(nn::GELU({.approximate = true}), gelu(x, {.approximate = true})));
  CHECK(is(nn::SiLU(), silu(x)));
  CHECK(is(nn::Lambda([](const Tensor& y) { return tanh(y); }), tanh(x)));
  CHECK(is(nn::MaxPool2d(3, {.stride = 2}), max_pool2d(x, 3, {.stride = 2})));
  CHECK(is(nn::AvgPool2d(3, {.padding = 1}), avg_pool2d(x, 3, {.padding = 1})));
  CHECK(nn::LayerNorm(6, {.bias = false}).parameters().size() == 1);
  CHECK(nn::GroupNorm(2, 4, {.affine = false}).parameters().empty());

  CHECK(error_of([&] { placed(nn::LayerNorm(5))(x); }) == has("LayerNorm", "5", "[2, 4, 6, 6]"));
  CHECK(error_of([&] { group_norm(x, 3); }) == has("group_norm", "divide"));
  CHECK(error_of([&] { layer_norm(x, ones({6}), ones({1})); }) == has("layer_norm", "[6]", "[1]"));
  CHECK(error_of([] { values(placed(nn::Embedding(3, 2))(arange(4))); }) ==
        has("Embedding", "index 3", "size 3"));
}

TEST_CASE("layer norm keeps its accuracy far from zero") {
  CHECK(gap(values(layer_norm(tensor<float>({10'000, 10'001, 10'003}), {}, {}, 0)),
            {-4 / std::sqrt(14), -1 / std::sqrt(14), 5 / std::sqrt(14)}) < 1e-6);
}

TEST_CASE("dropout drops its fraction, keeps the mean, and is off in evaluation mode") {
  manual_seed(0);
  nn::Sequential layers{nn::Dropout(0.25), nn::StochasticDepth(0.5)};
  const Tensor x = ones({400, 50});
  const Tensor y = layers[0](x);
  CHECK(std::abs(mean_of(equal(y, 0)) - 0.25) < 0.015);  // five standard errors
  CHECK(all(equal(y, 0) | equal(y, 1 / 0.75)).item<bool>());
  const Tensor sums = sum(layers[1](x), 1);
  CHECK(all(equal(sums, 0) | equal(sums, 100)).item<bool>());
  CHECK(std::abs(mean_of(equal(sums, 0)) - 0.5) < 0.125);
  CHECK(mean_of(dropout(x, 1)) == 0);
  layers.eval();
  CHECK(values(layers(x)) == values(x));
  CHECK(error_of([&] { dropout(x, 1.5); }) == has("dropout", "1.5"));

  nn::TransformerBlock block = placed(nn::TransformerBlock(4, 2, {.dropout = 1}));
  const Tensor tokens = randn({2, 3, 4});
  CHECK(gap(block(tokens), tokens) == 0);
  block.eval();
  CHECK(gap(block(tokens), tokens) > 0.01);
}

TEST_CASE(
    "in a sample scope a mask depends on the seed, step, layer, view and row, and on nothing "
    "else") {
  const auto masks = [](Samples samples) {
    const SampleScope scope(samples);
    const Tensor x = ones({samples.views * (samples.end - samples.begin), 64});
    const Tensor first = dropout(x, 0.5);
    return std::pair{first, dropout(x, 0.5)};
  };
  const auto [whole, next_layer] = masks({.seed = 1, .step = 2, .end = 5, .views = 2});
  manual_seed(99);
  CHECK(gap(masks({.seed = 1, .step = 2, .begin = 3, .end = 5, .first_view = 1}).first,
            slice(whole, 0, 8, 10)) == 0);
  CHECK(masks({.begin = 5, .end = 5}).first.size() == 0);
  CHECK(gap(next_layer, whole) > 0);
  CHECK(gap(slice(whole, 0, 0, 5), slice(whole, 0, 5, 10)) > 0);
  CHECK(gap(masks({.seed = 2, .step = 2, .end = 5, .views = 2}).first, whole) > 0);
  CHECK(gap(masks({.seed = 1, .step = 3, .end = 5, .views = 2}).first, whole) > 0);

  const SampleScope scope({.end = 5});
  CHECK(error_of([] { dropout(ones({10, 2}), 0.5); }) == has("sample scope", "5 rows", "[10, 2]"));
}

TEST_CASE("a frozen module gets no gradient and no step, and passes gradients on") {
  nn::Sequential model = placed(nn::Sequential{nn::Linear(2, 2), nn::Linear(2, 1)});
  optim::AdamW optimizer(model.parameters());
  const NamedTensors before = model[1].state_dict();
  model[1].freeze();
  const Gradients gradients = backward(sum(model(ones({1, 2}))));
  CHECK(gradients.size() == 2);
  CHECK(gradients.contains(model[0].parameters()[0]));
  optimizer.step(gradients);
  CHECK(gap(model[1].state_dict(), before) == 0);
  CHECK_FALSE(model.clone()[1].parameters()[0].is_tracked());
  model.freeze(false);
  CHECK(backward(sum(model(ones({1, 2})))).size() == 4);
}

TEST_CASE("a summary shows the tree, and counts a tied weight once") {
  nn::Sequential model;
  const Tensor table = model.add(nn::Embedding(500, 4)).weight;
  model.add(nn::Sequential{nn::BatchNorm(4), nn::ReLU()}).freeze();
  model.add(nn::Linear(4, 500, {.bias = false})).weight = table;
  std::ostringstream out;
  out << model;
  CHECK(out.str() == R"(Module            Parameters  Its own
Sequential             2,008
  0: Embedding         2,000  weight [500, 4]
  1: Sequential            8
    0: BatchNorm           8  weight [4] (frozen), bias [4] (frozen)
    1: ReLU
  2: Linear            2,000  weight [500, 4] (tied)
2,008 parameters, of which 2,000 are trainable)");
}

TEST_CASE("a load can strip a prefix and skip names, but never loads nothing") {
  nn::Linear layer = placed(nn::Linear(1, 1));
  const NamedTensors state{{"backbone.weight", full({1, 1}, 3)},
                           {"backbone.bias", full({1}, 4)},
                           {"head.weight", ones({2})}};
  CHECK(error_of<InputError>([&] { layer.load_state_dict(state, {.strict = false}); }) ==
        has("without the prefix 'backbone.'", "'weight' is missing"));
  CHECK(error_of<InputError>([&] {
          layer.load_state_dict(state, {.strip_prefix = "backbone."});
        }) == has("'head.weight' is unexpected"));
  CHECK(error_of<InputError>([&] {
          layer.load_state_dict(state, {.strict = false, .strip_prefix = "head."});
        }) == has("'weight' has shape [2], not [1, 1]"));
  CHECK(layer.weight.item<double>() != 3);

  const nn::LoadReport report =
      layer.load_state_dict(state, {.strict = false, .strip_prefix = "backbone."});
  CHECK(layer(ones({1})).item<double>() == 7);
  CHECK(report.unexpected == std::vector<std::string>{"head.weight"});
  CHECK(layer.load_state_dict({{"bias", ones({1})}}, {.strict = false}).missing ==
        std::vector<std::string>{"weight"});
  CHECK(layer(ones({1})).item<double>() == 4);
}

}  // namespace weft::test
