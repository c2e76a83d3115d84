// Habits from PyTorch and NumPy that must be right or refused, and never silently wrong.
#include <thread>

#include "tests/support/support.h"

namespace weft::test {
namespace {

template <class Argument>
constexpr bool is_dims = requires(Tensor x, Argument a) { var(x, a); };
template <class Argument>
constexpr bool is_count = requires(Argument a) { weft::arange(a); };
template <class Argument>
constexpr bool is_size = requires(Tensor x, Argument a) { resize(x, a); };

struct Tied : nn::Module {
  Tensor forward(const Tensor& x) override { return x; }
  void declare(nn::Members& members) override {
    members.parameter("embedding", weight);
    members.parameter("head", weight);
  }
  Tensor weight = variable(zeros({2}));
};

}  // namespace

TEST_CASE("a bool does not compile as a dimension, nor a fraction as a count or size") {
  CHECK((is_dims<int> && is_count<std::size_t> && is_size<int>));
  CHECK_FALSE(is_dims<bool>);
  CHECK_FALSE(is_count<double>);
  CHECK_FALSE(is_size<double>);
}

TEST_CASE("arithmetic between an integer and an i64 tensor is exact") {
  constexpr std::int64_t large = 6'364'136'223'846'793'005;
  const Tensor one = ones({}, {DType::i64});
  const Tensor exact = tensor<std::int64_t>({large}, {});
  for (const Tensor& x : {one * large, large + 1 - one, full_like(one, large),
                          where(one < 0, one, large), masked_fill(one, one > 0, large)})
    CHECK(x.item<std::int64_t>() == large);
  CHECK((exact > large - 1).item<bool>());
  CHECK_FALSE(equal(exact, large + 1).item<bool>());
}

TEST_CASE("parts of one pass are accumulated, each once") {
  const Tensor a = variable(scalar(1));
  const Tensor b = variable(scalar(1));
  Gradients total;
  for (const auto& [factor, count] : {std::pair{1, 1}, {5, 3}}) {
    const Gradients pass = backward(factor * (a + 10 * b));
    for (const Gradients& part : {pass.only({a}), pass.only({b}), pass.only({b}), pass})
      total.accumulate(part, count);
  }
  CHECK(total[a].item<double>() == 4);
  CHECK(total[b].item<double>() == 40);
}

TEST_CASE("cloning on one thread does not rewind another's random numbers") {
  const nn::Linear model(8, 8);
  const auto draws = [] {
    manual_seed(1);
    Values all;
    for (int i = 0; i < 2'000; ++i) all.push_back(weft::randn({}, f64).item<double>());
    return all;
  };
  const Values alone = draws();
  const std::jthread cloning([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) model.clone();
  });
  CHECK(draws() == alone);
}

TEST_CASE("a second derivative through a rule that reads raw numbers is an error") {
  const Tensor x = variable(scalar(0.5));
  const auto exponential = [&] {
    return custom_op(
        "raw_exp", {x}, [](const auto& in) { return exp(in[0]); },
        [](const auto& in, const Tensor&, const Tensor& g) {
          return std::vector{g * std::exp(in[0].template item<double>())};
        });
  };
  const Tensor first = vjp(exponential() + x * x, scalar(1), {.differentiable = true})[x];
  CHECK(first.item<double>() == doctest::Approx(std::exp(0.5) + 1));
  CHECK(error_of([&] { backward(first); }) == has("raw_exp", "write it with ops"));
}

TEST_CASE("a mask that could be for the batch or the heads, or enlarges the output, is refused") {
  const Tensor q = ones({2, 2, 3, 4});
  const auto with = [&](const Shape& mask) {
    return error_of([&] { attention(q, q, q, {.mask = ones(mask, {DType::boolean})}); });
  };
  CHECK(with({2, 3, 3}) == has("batch or for the heads", "unsqueeze"));
  CHECK(with({5, 2, 2, 3, 3}) == has("must broadcast to [2, 2, 3, 3]"));
  for (const Shape& mask : {Shape{3, 3}, {1, 3, 3}, {2, 1, 3, 3}, {2, 1, 1, 3}})
    CHECK(with(mask) == "no error");
}

TEST_CASE("a 2-D attention mask is for queries and keys, even if the batch has that size") {
  const Tensor q = ones({3, 1, 3, 4});
  const Tensor v = reshape(arange(36), {3, 1, 3, 4}).to(DType::f32);
  const Tensor diagonal = equal(unsqueeze(arange(3), 1), arange(3));
  CHECK(gap(attention(q, q, v, {.mask = diagonal}), v) < 1e-6);
}

TEST_CASE("a norm's intermediate values neither overflow nor underflow") {
  for (const float scale : {1.0F, 0.01F}) {
    const Tensor x = variable(tensor<float>({scale, 5 * scale}));
    const Tensor length = norm(x, 0, {.p = 64});
    CHECK(length.item<float>() == 5 * scale);
    CHECK(gap(values(backward(length)[x]), {0, 1}) < 1e-6);
  }
  for (const double scale : {1e30, 1e-30})
    CHECK(gap(values(norm(tensor<float>({3, 4}) * scale)), {5 * scale}) < 1e-6);
}

TEST_CASE("an ignored row's logits do not reach the gradient") {
  const Tensor logits = variable(tensor<float>({0, 0, -INFINITY, -INFINITY}, {2, 2}));
  const Tensor loss =
      losses::cross_entropy(logits, tensor<std::int64_t>({0, -100}), {}, {.ignore_index = -100});
  CHECK(gap(values(backward(loss)[logits]), {-0.5, 0.5, 0, 0}) < 1e-7);
}

TEST_CASE("a tied variable loads from one of its names, and not from two values") {
  Tied model;
  model.load_state_dict({{"head", ones({2})}});
  CHECK(values(model.weight) == Values{1, 1});
  CHECK(error_of<InputError>([&] {
          model.load_state_dict({{"embedding", zeros({2})}, {"head", ones({2})}});
        }) == has("'embedding' and 'head'", "tied"));
  CHECK(values(model.weight) == Values{1, 1});
}

TEST_CASE("a step that would leave a model untrained is an error") {
  const nn::Linear body = placed(nn::Linear(1, 1));
  nn::Linear head = placed(nn::Linear(1, 1));
  const auto gradients = [&] { return backward(sum(body.weight) * sum(head.weight)); };
  CHECK(error_of([&] { optim::SGD(std::vector<Tensor>{}).step(gradients()); }) ==
        has("no parameters"));
  optim::SGD other({body.bias});
  CHECK(error_of([&] { other.step(gradients()); }) == has("none of the 2 gradients"));
  other.step(gradients().only({body.bias}));

  optim::SGD optimizer({body.weight, head.weight});
  optimizer.step(gradients());
  head = placed(nn::Linear(1, 1));
  CHECK(error_of([&] { optimizer.step(gradients()); }) == has("replacing a layer", "add_group"));
  optimizer.add_group(head.parameters());
  const Tensor before = detach(head.weight);
  optimizer.step(gradients());
  CHECK(gap(head.weight, before) > 0);
}

TEST_CASE(
    "a step refuses the gradients of a child that declare() leaves out, unless it is frozen") {
  struct Forgetful : nn::Module {
    nn::Linear listed{2, 2};
    nn::Linear forgotten{2, 1};
    Tensor forward(const Tensor& x) override { return forgotten(listed(x)); }
    void declare(nn::Members& members) override { members.child("listed", listed); }
  } model;
  model.to(device());
  model.forgotten.to(device());
  optim::SGD optimizer(model.parameters());
  const auto step = [&] { optimizer.step(backward(sum(model(ones({3, 2}))))); };
  CHECK(error_of(step) == has("declare()", "freeze()"));
  model.forgotten.freeze();
  step();
  model.forgotten.freeze(false);
  const optim::SGD its_own(model.forgotten.parameters());
  step();
}

}  // namespace weft::test
