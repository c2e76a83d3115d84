// What the op table's small random inputs do not reach: edges of domains, NaN, ties, and long
// sequences.
#include <cmath>

#include "tests/support/support.h"

namespace weft::test {
namespace {

Values slope_of(const std::function<Tensor(const Tensor&)>& function, const Values& at) {
  const Tensor x = variable(tensor<double>(at));
  return values(backward(sum(function(x)))[x]);
}

}  // namespace

TEST_CASE("a small integer power is repeated multiplication, bit for bit, on every device") {
  manual_seed(0);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = randn({200}, {dtype});
    CHECK(gap(pow(x, 1), x) == 0);
    CHECK(values(pow(x, 3)) == values(x * x * x));
    CHECK(values(pow(x, full_like(x, -2))) == values(1 / (x * x)));
  }
  CHECK(gap(values(pow(tensor<double>({NAN, -0.0, 1, 2}), tensor<double>({0, -1, NAN, NAN}))),
            {1, -INFINITY, 1, NAN}) == 0);
}

TEST_CASE("gradients at the edge of a domain are 0, not NaN") {
  CHECK(slope_of([](const Tensor& y) { return pow(0, y); }, {2, 0}) == Values{0, 0});
  CHECK(slope_of([](const Tensor& x) { return pow(x, zeros_like(x)) + pow(x, 0); }, {0, 1e-310}) ==
        Values{0, 0});
  CHECK(slope_of([](const Tensor& x) { return pow(x, 2); }, {0, -3}) == Values{0, -6});
  CHECK(slope_of([](const Tensor& x) { return norm(x) + norm(x, 0, {.p = 3}) + abs(x); }, {0, 0}) ==
        Values{0, 0});
  CHECK(slope_of([](const Tensor& x) { return stddev(x); }, {4, 4}) == Values{0, 0});
}

TEST_CASE("matmul's gradient is summed over a broadcast batch dimension") {
  const Tensor a = variable(ones({1, 1}, f64));
  CHECK(gap(backward(sum(matmul(a, tensor<double>({3, 5}, {2, 1, 1}))))[a], full({1, 1}, 8)) == 0);
}

TEST_CASE("ties share a gradient, or go to the first") {
  CHECK(slope_of([](const Tensor& x) { return max(x); }, {2, 1, 2}) == Values{0.5, 0, 0.5});
  CHECK(slope_of([](const Tensor& x) { return minimum(x, ones_like(x)); }, {0, 1, 2}) ==
        Values{1, 0.5, 0});
  CHECK(slope_of([](const Tensor& x) { return clamp(x, 0, 1); }, {-1, 0, 1, 2}) ==
        Values{0, 1, 1, 0});
  CHECK(slope_of(
            [](const Tensor& x) {
              return max_pool2d(reshape(x, {2, 2}), 2);
            },
            {0, 1, 1, 1}) == Values{0, 1, 0, 0});
  CHECK(argmax(tensor<double>({0, 3, 3, 1}, {2, 2})).item<int>() == 1);
  CHECK(values(round(tensor<float>({0.5, 1.5, -2.5}))) == Values{0, 2, -2});
}

TEST_CASE("NaN wins in max and min, sorts last, and stays in its own pooling window") {
  const Tensor x = tensor<double>({1, NAN, -INFINITY, 3});
  CHECK(gap(values(stack({max(x), min(x), logsumexp(x), norm(x)})), Values(4, NAN)) == 0);
  CHECK(values(stack({argmax(x), argmin(x)})) == Values{1, 1});
  CHECK(values(argsort(x)) == Values{2, 0, 3, 1});
  CHECK(values(topk(x, 2).indices) == Values{1, 3});
  CHECK(values(is_nan(x)) == Values{0, 1, 0, 0});
  CHECK(values(is_finite(x)) == Values{1, 0, 0, 1});
  CHECK(gap(values(clamp(x, 0, 2)), {1, NAN, 0, 2}) == 0);
  CHECK(values(where(is_finite(x), x, 0)) == Values{1, 0, 0, 3});
  const Tensor row = reshape(x, {1, 4});
  CHECK(gap(values(max_pool2d(row, {1, 2})), {NAN, 3}) == 0);
  CHECK(gap(values(adaptive_avg_pool2d(row, {1, 2})), {NAN, -INFINITY}) == 0);
  CHECK(gap(resize(row, {1, 4}, {.mode = Interpolation::bicubic}), row) == 0);
}

TEST_CASE("ops avoid overflow in their intermediate values") {
  const Tensor x = tensor<float>({-1000, 1000});
  CHECK(values(sigmoid(x)) == Values{0, 1});
  for (const Tensor& y : {softplus(x), silu(x), gelu(x), gelu(x, {.approximate = true})})
    CHECK(values(y) == Values{0, 1000});
  CHECK(gap(values(stddev(x * 1e17)), {std::sqrt(2) * 1e20}) < 1e-6);
  CHECK(to_string(broadcast_to(ones({}), {1'000'000, 1'000'000, 100'000})) ==
        has("[[[1. 1. 1. ... 1. 1. 1.]"));
  CHECK(logsumexp(x).item<double>() == 1000);
  CHECK(logsumexp(full({2}, -INFINITY)).item<double>() == -INFINITY);
  CHECK(logsumexp(zeros({0})).item<double>() == -INFINITY);
  CHECK(gap(values(var(tensor<float>({10000, 10001, 10002}))), {1}) == 0);
}

TEST_CASE("bool tensors compare, reduce, sort and move") {
  const Tensor mask = tensor<bool>({true, false, true});
  CHECK(values(equal(mask, flip(mask, 0))) == Values{1, 1, 1});
  CHECK(values(stack({any(mask), all(mask), max(mask), min(mask), all(slice(mask, 0, 0, 0))})) ==
        Values{1, 0, 1, 0, 1});
  CHECK(values(cumsum(mask, 0)) == Values{1, 1, 2});
  CHECK(values(sort(mask).values) == Values{0, 1, 1});
  CHECK(argmin(mask).item<int>() == 1);
  CHECK(values(pad(where(mask, ~mask, 1), 0, 0, 1)) == Values{0, 1, 0, 0});
}

TEST_CASE("long columns sort stably and sum") {
  manual_seed(0);
  for (const Shape& shape : {Shape{1, 5'003, 1}, {3, 257, 5}, {300, 9, 1}, {2, 1, 2}}) {
    CAPTURE(shape);
    const std::int64_t size = shape[1];
    const Tensor x = randint(0, 50, shape, device());
    const auto [sorted, indices] = sort(x, 1);
    // With the place as a second key, every step must be upward.
    const Tensor keys = sorted * static_cast<double>(size) + indices;
    CHECK(all(slice(keys, 1, 0, -1) < slice(keys, 1, 1, size)).item<bool>());
    const Tensor totals = cumsum(x, 1);
    CHECK(gap(totals - slice(pad(totals, 1, 1, 0), 1, 0, -1), x) == 0);
  }
}

TEST_CASE("blockwise attention matches its plain twin, to the second order") {
  manual_seed(0);
  const std::vector<Tensor> in{variable(randn({2, 300, 3}, f64)), variable(randn({2, 290, 3}, f64)),
                               variable(randn({290, 2}, f64)), variable(randn({300, 290}, f64))};
  const auto derivatives = [&](const Tensor& y) {
    const Gradients first = vjp(square(y), ones_like(y), {.keep_tape = true});
    const Gradients second =
        backward(sum(square(vjp(square(y), ones_like(y), {.differentiable = true})[in[0]])));
    std::vector<Tensor> all{y};
    for (const Tensor& x : in) all.insert(all.end(), {first[x], second[x]});
    return all;
  };
  for (const bool causal : {false, true}) {
    Tensor scores = matmul(in[0], transpose(in[1], 1, 2)) / std::sqrt(3) + in[3];
    if (causal) scores = scores + triu(full({300, 290}, -INFINITY, f64), 1);
    const std::vector<Tensor> expected = derivatives(matmul(softmax(scores, -1), in[2]));
    for (std::size_t i = 0; const Tensor& found : derivatives(attention(
                                in[0], in[1], in[2], {.mask = in[3], .causal = causal}))) {
      CHECK(gap(found, expected[i++]) < 1e-12);
    }
  }
}

TEST_CASE("attention's memory is linear in the sequence length" * cpu_only()) {
  const Tensor x = variable(randn({4'096, 4}));
  reset_peak_memory();
  const MemoryUse before = memory_use();
  const Tensor loss = sum(attention(x, x, x));
  constexpr std::int64_t all_scores = 4L * 4'096 * 4'096;
  CHECK(memory_use().in_use - before.in_use < all_scores / 100);
  backward(loss);
  CHECK(memory_use().peak <= before.in_use + all_scores / 2);
}

TEST_CASE("a fully masked query gets zeros, and passes on no NaN") {
  const Tensor x = variable(tensor<double>({1, 2}, {2, 1}));
  const Tensor y = attention(x, x, x, {.mask = tensor<bool>({false, false, false, true}, {2, 2})});
  CHECK(values(y) == Values{0, 2});
  CHECK(values(backward(sum(y))[x]) == Values{0, 1});
}

TEST_CASE("the tensor factories give the values that they promise") {
  CHECK(values(linspace(1, -0.1, 2, {DType::f64, device()})) == Values{1, -0.1});
  CHECK(values(linspace(0, 1, 5)) == Values{0, 0.25, 0.5, 0.75, 1});
  CHECK(values(linspace(3, 9, 1)) == Values{3});
  manual_seed(0);
  const Tensor dice = randint(-2, 4, {6'000}, device());
  CHECK(max(abs(sum(one_hot(dice + 2, 6), 0) - 1'000)).item<int>() < 150);  // five standard errors
  CHECK(std::abs(sum(bernoulli({10'000}, 0.2, device())).item<int>() - 2'000) < 200);
  const Tensor order = randperm(100, device());
  CHECK(gap(sort(order).values, arange(100)) == 0);
  CHECK(sum(equal(order, arange(100))).item<int>() < 8);
}

}  // namespace weft::test
