// Values, the tape, and each contribution counting once.
#include <cmath>
#include <thread>

#include "autograd/engine/tape.h"
#include "tests/support/support.h"
#include "tests/support/watched.h"

namespace weft::test {
namespace {

const void* memory_of(const Tensor& x) { return array_of(x).data(); }

}  // namespace

TEST_CASE("a pass-through op adds its gradient once, and backward is idempotent") {
  const Tensor a = variable(scalar(5));
  const Tensor b = variable(scalar(7));
  const Gradients separate = backward(a + b);
  CHECK(separate[a].item<double>() == 1);
  CHECK(separate[b].item<double>() == 1);

  int rules_run = 0;
  const Tensor loss = watched(a + a, [&] { ++rules_run; });
  const Gradients first = backward(loss);
  const Gradients again = backward(Tensor(loss));
  CHECK(first[a].item<double>() == 2);
  CHECK(again[a].item<double>() == 2);
  CHECK(memory_of(again[a]) == memory_of(first[a]));
  CHECK(rules_run == 1);
}

TEST_CASE("backward visits a reused value once") {
  int visits = 0;
  const Tensor x = variable(scalar(2));
  const Tensor u = watched(x * x, [&] { ++visits; });
  CHECK(backward(u * u + u)[x].item<double>() == 36);
  CHECK(visits == 1);
}

TEST_CASE("a million ops are differentiated and freed without recursion" * cpu_only()) {
  const Tensor x = variable(scalar(1));
  const std::int64_t before = memory_use(device()).in_use;
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 1'000'000; ++i)
      y = i % 1000 == 0 ? y + y - y : i % 2 == 0 ? relu(y) : y + x;
    return y;
  };
  CHECK(chain().item<double>() == 500'001);
  CHECK(backward(chain(), {.keep_tape = true})[x].item<double>() == 500'001);
  CHECK(backward(chain())[x].item<double>() == 500'001);
  CHECK(memory_use(device()).in_use == before);
}

TEST_CASE("pass-through rules share one gradient buffer, and nothing writes to it") {
  const Tensor a = variable(zeros({2, 2}, f64));
  const Tensor b = variable(zeros({4}, f64));
  const Tensor c = variable(zeros({4}, f64));
  const Tensor seed = tensor<double>({1, 2, 3, 4});
  const Gradients g = vjp(add_all({reshape(a, {4}) + b, c, c}), seed);
  CHECK(memory_of(g[a]) == memory_of(seed));
  CHECK(memory_of(g[b]) == memory_of(seed));
  CHECK(values(g[c]) == Values{2, 4, 6, 8});
  CHECK(values(seed) == Values{1, 2, 3, 4});
}

TEST_CASE("a write changes the variable and its copies, and no value taken before") {
  const Tensor start = tensor<double>({10, 20});
  const Tensor w = variable(start);
  const std::vector<Tensor> copies{w};
  const std::vector<Tensor> taken{start, detach(w), reshape(w, {2}), w.to(DType::f64),
                                  slice(w, 0, 0, 2)};
  const Tensor loss = sum(w * w);
  assign(w, tensor<float>({8, 9}));
  CHECK(values(copies[0]) == Values{8, 9});
  for (const Tensor& value : taken) CHECK(values(value) == Values{10, 20});
  CHECK(values(backward(loss)[copies[0]]) == Values{20, 40});  // from what the tape saved
  CHECK(error_of([&] { assign(start, start); }) == has("assign", "needs a variable"));
}

TEST_CASE("a readback keeps the value that it was started with") {
  const Tensor w = variable(tensor<double>({1, 2, 3, 4}, {2, 2}));
  const Readback before(w);
  assign(w, w + 1);
  const Readback after(transpose(w, 0, 1));
  CHECK(values(after.get()) == Values{2, 4, 3, 5});
  CHECK(values(before.get()) == Values{1, 2, 3, 4});
  CHECK(before.get().device() == Device::cpu());
  CHECK(Readback(zeros({0, 3})).get().shape() == Shape{0, 3});
}

TEST_CASE("a variable that nothing shares is written in place, even from a view of itself") {
  const Tensor w = variable(tensor<double>({1, 2, 3, 4}, {2, 2}));
  const void* before = memory_of(w);
  assign(w, w + 1);
  CHECK(memory_of(w) == before);
  assign(w, transpose(w, 0, 1));
  CHECK(values(w) == Values{2, 4, 3, 5});
}

TEST_CASE("after a write the loss holds no gradients, and says so") {
  const Tensor w = variable(ones({10'000}, f64));
  const Tensor other = variable(scalar(1));
  const Tensor loss = sum(square(w)) * other;
  const std::int64_t before = memory_use(device()).in_use;
  backward(loss);
  CHECK(memory_use(device()).in_use > before + 70'000);
  assign(other, scalar(2));
  CHECK(memory_use(device()).in_use <= before);
  CHECK(error_of([&] { backward(loss); }) == has("has been written"));
}

TEST_CASE("a second backward through a freed part of the tape is an error that names keep_tape") {
  const Tensor x = variable(scalar(3));
  const Tensor kept = x * x;
  CHECK(backward(kept + 1, {.keep_tape = true})[x].item<double>() == 6);
  CHECK(backward(kept * 2)[x].item<double>() == 12);
  CHECK(error_of([&] { backward(kept * 3); }) == has("keep_tape", "multiply", "engine_test.cpp:"));
}

TEST_CASE("saved tensors are freed as the pass leaves them, and unreachable ones at once") {
  const Tensor x = variable(zeros({100'000}));
  const std::int64_t size = 4 * x.size();
  const std::int64_t before = memory_use(device()).in_use;
  std::int64_t near_the_end = 0;
  Tensor y = watched(x, [&] { near_the_end = memory_use(device()).in_use; });
  for (int i = 0; i < 20; ++i) y = tanh(y);
  CHECK(memory_use(device()).in_use - before >= 20 * size);
  backward(sum(y));
  CHECK(near_the_end - before < 4 * size);

  y = x;
  for (int i = 0; i < 20; ++i) y = y * 2 + 1;  // no rule needs these values
  CHECK(memory_use(device()).in_use - before < 2 * size);
  y = {};
  CHECK(memory_use(device()).in_use == before);
}

TEST_CASE("NoGrad nests, and holds for its own thread only") {
  const Tensor x = variable(scalar(1));
  {
    const NoGrad outer;
    { const NoGrad inner; }
    CHECK_FALSE((x * 2).is_tracked());
    CHECK(error_of([&] { backward(x * 2); }) == has("depends on no variable"));
    std::thread([&] { CHECK((x * 2).is_tracked()); }).join();
  }
  CHECK((x * 2).is_tracked());
  CHECK_FALSE((detach(x) * 2).is_tracked());
}

TEST_CASE("what has no gradient is an error, not a silent zero") {
  const Tensor x = variable(tensor<double>({1, 2}));
  const Tensor unused = variable(scalar(1));
  const Gradients g = backward(sum(x));
  CHECK_FALSE(g.contains(unused));
  CHECK(error_of([&] { g[unused]; }) == has("does not depend on it"));
  CHECK(error_of([&] { g[detach(x)]; }) == has("not a variable"));
  CHECK(error_of([&] { backward(x); }) == has("one element", "[2]"));
  CHECK(error_of([&] { x.to(DType::i64); }) == has("has no gradient", "detach"));
  CHECK(error_of([&] { vjp(x, scalar(1)); }) == has("seed", "[]", "[2]"));
  CHECK(backward(unused)[unused].item<double>() == 1);
}

TEST_CASE("vjp differentiates to any order, and with respect to any tracked tensor") {
  const Tensor x = variable(scalar(2));
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = vjp(y, scalar(1), {.differentiable = true})[x];
    CHECK(y.item<double>() == expected);
  }

  const Tensor u = x * 3;
  const Tensor v = u * u;
  const Gradients g = vjp(v * u, scalar(2), {.with_respect_to = {u, v}});
  CHECK(g[u].item<double>() == 2 * 3 * 36);
  CHECK(g[v].item<double>() == 2 * 6);
  CHECK_FALSE(g.contains(x));
  CHECK(backward(u)[x].item<double>() == 3);  // the pass stopped at u, and so did not free it
}

TEST_CASE("accumulate is a weighted mean, in which each pass counts once") {
  const Tensor w = variable(scalar(1));
  const Tensor rare = variable(scalar(1));
  const Gradients one = backward(mean(w * tensor<double>({4})) + rare);
  const Gradients three = backward(mean(w * tensor<double>({1, 1, 1})));
  Gradients total;
  total.accumulate(backward(w * mean(zeros({0}, f64))), 0);  // NaN, of no items
  total.accumulate(one, 1);
  total.accumulate(three, 3);
  total.accumulate(one, 1);
  total.accumulate(total, 4);
  CHECK(total[w].item<double>() == 1.75);
  CHECK(total[rare].item<double>() == 0.25);
  CHECK(one[w].item<double>() == 4);

  Gradients overlapping;
  overlapping.accumulate(one, 1);
  CHECK(error_of([&] { overlapping.accumulate(total, 4); }) == has("already holds 1 of the 3"));
  CHECK(error_of([&] { Gradients(one).accumulate(three, 3); }) == has("no count"));
  CHECK(error_of([&] { total.accumulate(one, -1); }) == has("count", "-1"));
}

TEST_CASE("check_gradients finds a wrong rule, and says where") {
  const std::vector<Tensor> inputs{tensor<double>({1, 2}), tensor<double>({3, 4})};
  const auto with_scale = [&](double scale) {
    return check_gradients(
        [&](const auto& x) {
          return x[0] * watched(
                            x[1], [] {}, scale);
        },
        inputs);
  };
  CHECK(with_scale(1).passed);
  CHECK(check_gradients([](const auto& x) { return exp(x[0]) * exp(-x[0]); }, inputs).passed);
  CHECK_FALSE(with_scale(1.001).passed);
  CHECK_FALSE(with_scale(NAN).passed);
  CHECK(with_scale(2).input == 1);
  CHECK(with_scale(2).from_tape == doctest::Approx(2 * with_scale(2).from_differences));
  CHECK_FALSE(check_gradients([](const auto& x) { return detach(x[0]); }, inputs).passed);
  CHECK(error_of([] { check_gradients([](const auto& x) { return x[0]; }, {ones({1})}); }) ==
        has("f64"));
}

}  // namespace weft::test
