#include "tests/support/support.h"

namespace weft::test {
namespace {

/// A user's module, with a weight that is tied.
class Tied : public nn::Cloneable<Tied> {
 public:
  Tied() { second_.weight = first_.weight; }
  Tensor forward(const Tensor& x) override { return second_(first_(x)); }
  static Tied blank() { return {}; }

 protected:
  void declare(nn::Members& members) override {
    members.child("first", first_);
    members.child("second", second_);
  }

 private:
  nn::Linear first_{2, 2};
  nn::Linear second_{2, 2, {.bias = false}};
};

std::string names(const NamedTensors& tensors) {
  std::string all;
  for (const auto& [name, value] : tensors) all += name + " ";
  return all;
}

}  // namespace

static_assert(!std::is_copy_constructible_v<nn::Linear> &&
              !std::is_copy_constructible_v<nn::Sequential>);
static_assert(!std::is_constructible_v<nn::Sequential, nn::Linear&>);
static_assert(!std::is_assignable_v<nn::Module&, nn::Linear> &&
              std::is_move_assignable_v<nn::Linear>);

TEST_CASE("a network trains as it does in PyTorch, under the same names") {
  const NamedTensors expected = under(fixture("training"), "model/");
  nn::Sequential model{nn::Conv2d(2, 3, 3, {.stride = 2, .padding = 1, .bias = false}),
                       nn::BatchNorm(3),
                       nn::ReLU(),
                       nn::Conv2d(3, 4, 2),
                       nn::ReLU(),
                       nn::Flatten(),
                       nn::Linear(16, 4, {.bias = false}),
                       nn::BatchNorm(4),
                       nn::ReLU(),
                       nn::Linear(4, 3, {.bias = false})};
  model.to(device());
  model.to(DType::f64);
  model.load_state_dict(under(expected, "before/"));
  const Tensor views = reshape(expected.at("views"), {14, 2, 5, 5});
  optim::AdamW optimizer(model.parameters(), {.lr = 0.01});
  Values history;
  for (int step = 0; step < 5; ++step) {
    const Tensor za = model(slice(views, 0, 0, 7));
    const Tensor zb = model(slice(views, 0, 7, 14));
    const Tensor loss = losses::barlow_twins(za, zb, {});
    optimizer.step(backward(loss));
    history.push_back(loss.item<double>());
  }
  CHECK(gap(history, values(expected.at("losses"))) < 1e-10);
  CHECK(gap(model.state_dict(), under(expected, "after/")) < 1e-9);
  model.eval();
  CHECK(gap(model(slice(views, 0, 0, 7)), expected.at("evaluated")) < 1e-9);
}

TEST_CASE("layers are initialised as PyTorch's are, and the small encoder has its stated size") {
  manual_seed(0);
  for (const Tensor& weight : {nn::Linear(100, 200).weight, nn::Conv2d(4, 200, 5).weight}) {
    const Values all = values(weight);  // uniform within ±1/√100
    CHECK(*std::max_element(all.begin(), all.end()) == doctest::Approx(0.1).epsilon(1e-4));
    CHECK(*std::min_element(all.begin(), all.end()) == doctest::Approx(-0.1).epsilon(1e-4));
  }
  std::int64_t count = 0;
  for (const Tensor& parameter : nn::small_encoder(1, 28).parameters()) count += parameter.size();
  CHECK(count == 617'696);
  CHECK(placed(nn::small_encoder(3, {50, 9}))(randn({2, 3, 50, 9})).shape() == Shape{2, 256});
}

TEST_CASE("a clone has its own variables, with the same values, ties and mode") {
  nn::Sequential model{Tied(), nn::BatchNorm(2)};
  model.to(device());
  model.to(DType::f64);
  model.eval();
  CHECK(names(model.named_parameters()) ==
        "0.first.weight 0.first.bias 0.second.weight 1.weight 1.bias ");

  manual_seed(3);
  nn::Sequential copy = model.clone();
  const Tensor x = randn({3, 2}, f64);
  manual_seed(3);
  CHECK(values(randn({3, 2}, f64)) == values(x));  // cloning drew no random numbers
  CHECK(copy.parameters().size() == 4);
  const Values before = values(model(x));
  CHECK(values(copy(x)) == before);
  optim::SGD(copy.parameters(), {.lr = 1}).step(backward(sum(copy(x)) + sum(model(x))));
  CHECK(values(copy(x)) != before);
  CHECK(values(model(x)) == before);
}

TEST_CASE("a convolution with groups and dilation has PyTorch's weight shape, and clones") {
  nn::Conv2d layer = placed(nn::Conv2d(6, 4, 3, {.dilation = 2, .groups = 2}));
  CHECK(layer.weight.shape() == Shape{4, 3, 3, 3});
  const Tensor x = randn({1, 6, 7, 5});
  CHECK(layer(x).shape() == Shape{1, 4, 3, 1});
  CHECK(gap(layer.clone()(x), layer(x)) == 0);
  CHECK(error_of([] { nn::Conv2d(6, 4, 3, {.groups = 3}); }) == has("Conv2d", "4 filters", "3"));
}

TEST_CASE("a clone that would lose a subclass is refused") {
  struct Doubled : nn::ReLU {
    Tensor forward(const Tensor& x) override { return 2 * relu(x); }
  };
  nn::Sequential model{nn::BatchNorm(1, {.eps = 0}), Doubled()};
  model.to(device());
  CHECK(values(model(tensor<float>({0, 1}, {2, 1}))) == Values{0, 2});  // not fused away either
  CHECK(error_of([&] { model.clone(); }) == has("clone", "nn::Cloneable"));
}

TEST_CASE("loading is strict, and changes nothing when it fails") {
  nn::Linear layer(2, 1);
  layer.to(device());
  const NamedTensors before = layer.state_dict();
  CHECK(error_of([&] {
          layer.load_state_dict({{"weight", ones({1, 2})}, {"extra", ones({1})}});
        }) == has("'bias' is missing", "'extra' is unexpected"));
  CHECK(error_of([&] {
          layer.load_state_dict({{"weight", ones({1, 2})}, {"bias", ones({2})}});
        }) == has("'bias' has shape [2], not [1]"));
  CHECK(gap(layer.state_dict(), before) == 0);
}

TEST_CASE("layers name the argument that is invalid") {
  CHECK(error_of([] { nn::Linear(3, 1)(ones({2, 4})); }) == has("Linear", "3", "[2, 4]"));
  CHECK(error_of([] {
          placed(nn::BatchNorm(3))(ones({2, 4}));
        }) == has("BatchNorm", "3", "[2, 4]"));
  CHECK(error_of([] {
          placed(nn::BatchNorm(3))(ones({2, 3}, f64));
        }) == has("BatchNorm", "f64", "f32"));
  CHECK(error_of([] { placed(nn::BatchNorm(3))(ones({1, 3})); }) == has("more than one value"));
}

}  // namespace weft::test
