#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("recompute gives the same bits, runs its function twice, and keeps only its inputs") {
  manual_seed(0);
  const Tensor w = variable(randn({1'000}));
  int runs = 0;
  const auto block = [&](const Tensor& x) {
    ++runs;
    Tensor y = x;
    for (int i = 0; i < 10; ++i) y = sin(y * w);
    return y;
  };
  const Tensor x = variable(randn({1'000}));
  const auto pass = [&](const auto& apply) {
    const std::int64_t before = memory_use(device()).in_use;
    const Tensor loss = sum(apply(apply(x)));
    const std::int64_t held = memory_use(device()).in_use - before;
    const Gradients gradients = backward(loss);
    return std::pair{held, values(cat({gradients[x], gradients[w]}))};
  };
  const auto plain = pass(block);
  CHECK(std::exchange(runs, 0) == 2);
  const auto saving = pass([&](const Tensor& input) { return recompute(block, input); });
  CHECK(runs == 4);
  CHECK(saving.second == plain.second);
  CHECK(plain.first > 39 * 4'000);
  CHECK(saving.first < 2 * 4'000);
}

TEST_CASE("recompute supports kept tapes, higher orders, nesting and side outputs") {
  const Tensor x = variable(scalar(2));
  Tensor aside;
  const auto fourth = [&](const Tensor& a) {
    aside = recompute([](const Tensor& b, const Tensor& c) { return b * c; }, a, a);
    return aside * aside;
  };
  const Tensor y = recompute(fourth, x);
  CHECK(backward(aside * 1, {.keep_tape = true})[x].item<double>() == 4);
  const Tensor slope = vjp(y, scalar(1), {.differentiable = true})[x];
  CHECK(slope.item<double>() == 32);
  CHECK(backward(slope)[x].item<double>() == 48);
}

TEST_CASE("recomputation updates running statistics once") {
  nn::BatchNorm norm = placed(nn::BatchNorm(1));
  const Tensor seen = variable(scalar(0), {.trainable = false});
  const Tensor x = variable(tensor<float>({9, 11}, {2, 1}));
  const Tensor y = recompute([&] {
    assign(seen, seen + 1);
    return norm(x) * seen.to(DType::f32);
  });
  CHECK(backward(sum(y))[norm.bias].item<double>() == 2);
  CHECK(norm.running_mean.item<double>() == 1);
  CHECK(norm.num_batches_tracked.item<int>() == 1);
  CHECK(seen.item<double>() == 1);
}

TEST_CASE("recomputation draws the same dropout mask, and advances no random sequence") {
  nn::Dropout layer(0.5);
  for (const bool is_addressed : {false, true}) {
    manual_seed(0);
    const Tensor x = variable(ones({4, 50}));
    const Tensor y = [&] {
      if (!is_addressed) return recompute(layer, x);
      const SampleScope samples({.step = 3, .begin = 2, .end = 6});
      return recompute(layer, x);
    }();
    manual_seed(1);
    CHECK(values(backward(sum(y))[x]) == values(y));
    CHECK(any(equal(y, 0)).item<bool>());
    const Tensor next = rand({3});
    manual_seed(1);
    CHECK(values(rand({3})) == values(next));
  }
}

TEST_CASE("recomputation sees variables as the forward pass did") {
  const Tensor w = variable(scalar(3));
  const Tensor frozen = variable(scalar(5), {.trainable = false});
  const Tensor loss = recompute([&] { return square(w * frozen); });
  assign(w, scalar(100));
  assign(frozen, scalar(100));
  set_trainable(frozen, true);
  const Gradients gradients = backward(loss);
  CHECK(gradients[w].item<double>() == 150);
  CHECK_FALSE(gradients.contains(frozen));
  CHECK(w.item<double>() == 100);
  CHECK(frozen.is_tracked());
}

TEST_CASE("a function that behaves differently when it is recomputed is an error") {
  const Tensor w = variable(ones({3}));
  Tensor x = w * 2;
  x = recompute([&] { return square(x); });
  CHECK(error_of([&] { backward(sum(x)); }) ==
        has("recompute", "other inputs", "square", "arguments"));

  Tensor batch = ones({3});
  batch = recompute([&] { return batch * w; });
  CHECK(error_of([&] { backward(sum(batch)); }) == has("recompute", "other inputs"));

  nn::BatchNorm norm = placed(nn::BatchNorm(1));
  const Tensor normalized = recompute(norm, reshape(w, {3, 1}));
  norm.eval();
  CHECK(error_of([&] { backward(sum(normalized)); }) == has("recompute", "statistics", "one mode"));

  nn::Dropout layer(0.5);
  const Tensor trained = recompute(layer, w);
  layer.eval();
  CHECK(error_of([&] { backward(sum(trained)); }) == has("recompute", "no random number"));

  bool is_first = true;
  const Tensor changed = recompute([&] { return std::exchange(is_first, false) ? sin(w * 2) : w; });
  CHECK(error_of([&] { backward(sum(changed)); }) == has("recompute", "recorded 0 ops, and not 2"));

  // Dropout of an untracked input leaves no record, so only its draw shows the change.
  for (const bool trains : {true, false}) {
    nn::Sequential model = placed(nn::Sequential{nn::Dropout(0.5), nn::Linear(4, 2)});
    model.train(trains);
    const SampleScope scope({.end = 8});
    const Tensor y = recompute(model, ones({8, 4}));
    model.train(!trains);
    CHECK(error_of([&] { backward(sum(y)); }) == has("recompute", "random number"));
  }
}

TEST_CASE("a long chain of recomputations is dropped without recursion" * cpu_only()) {
  const std::int64_t before = memory_use().in_use;
  {
    Tensor x = variable(scalar(1));
    for (int i = 0; i < 100'000; ++i) x = recompute([](const Tensor& y) { return -y; }, x);
  }
  CHECK(memory_use().in_use == before);
}

}  // namespace weft::test
