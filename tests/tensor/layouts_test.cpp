// Kernels that take another path for some layouts or sizes, against their definitions.
#include "tensor/runtime/allocator.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

Tensor channels_last(const Tensor& x) {
  const Tensor pixels = permute(x, {0, 2, 3, 1});
  return permute(reshape(flatten(pixels), pixels.shape()), {0, 3, 1, 2});
}

}  // namespace

TEST_CASE("a transposed copy moves every element, in whole tiles and at their edges") {
  for (const auto& [rows, columns] : {std::pair{16, 16}, {3, 200}, {147, 131}}) {
    const Tensor x = reshape(arange(2L * rows * (columns + 1)), {2, rows, columns + 1});
    for (const DType dtype : {DType::u8, DType::bf16, DType::f32, DType::i64}) {
      INFO(Shape{rows, columns}, " in ", dtype);
      const Tensor view = slice(x.to(dtype), 2, 1, columns + 1);
      const Values given = values(view);
      Values expected;
      for (int i = 0; i < 2 * rows * columns; ++i) {
        const int within = i % (rows * columns);
        expected.push_back(given[i - within + within % rows * columns + within / rows]);
      }
      CHECK(values(flatten(transpose(view, 1, 2))) == expected);
    }
  }
}

TEST_CASE("elementwise ops and reductions cover many short rows") {
  const Tensor x = slice(reshape(arange(3L * 4'001 * 5), {3, 4'001, 5}), 1, 0, 3'999);
  Values sums;
  Values totals;
  for (int row = 0; row < 3 * 3'999; ++row) {
    const int first = (row / 3'999 * 4'001 + row % 3'999) * 5;
    for (int j = 0; j < 5; ++j) sums.push_back(first + 2 * j);
    totals.push_back(5 * first + 10);
  }
  CHECK(values(x + arange(5)) == sums);
  CHECK(values(sum(x, 2)) == totals);
  CHECK(gap(max(x.to(DType::f32), 2), select(x, 2, 4)) == 0);
  const Tensor real = sin(x.to(DType::f32));
  CHECK(gap(pow(slice(real, 2, 0, 3), 3), slice(real * real * real, 2, 0, 3)) == 0);
  CHECK(gap(flip(x, 2), x + 4 - 2 * arange(5)) == 0);
}

TEST_CASE("topk gives the start of the stable sort, with ties, NaN and infinities") {
  manual_seed(0);
  const Tensor dice = randint(0, 40, {3, 301, 2}, device()).to(DType::f32);
  const Tensor odd = where(equal(dice, 7), NAN, where(equal(dice, 8), -INFINITY, dice));
  for (const Tensor& x : {dice, odd, select(odd, 2, 0), dice.to(DType::u8)}) {
    for (const bool largest : {false, true}) {
      for (const int k : {0, 1, 5, 40, 300}) {
        CHECK(values(topk(x, k, 1, {.largest = largest}).indices) ==
              values(slice(argsort(x, 1, {.descending = largest}), 1, 0, k)));
      }
    }
  }
}

TEST_CASE("running sums, sums and scattered sums cover wide rows") {
  const Tensor x = reshape(arange(131L * 1100), {131, 1100});
  const Tensor expected = arange(1100) * 131 + 1100 * (130 * 131 / 2);
  CHECK(gap(sum(x, 0), expected) == 0);
  CHECK(gap(select(cumsum(x, 0), 0, -1), expected) == 0);
  const Tensor first = zeros({131, 1}, {DType::i64});
  CHECK(gap(flatten(scatter_add(zeros({1, 1100}, {DType::i64}), 0, first, x)), expected) == 0);
  CHECK(gap(max(x.to(DType::f32), 0), select(x, 0, -1)) == 0);
  CHECK(sum(x >= 3).item<std::int64_t>() == x.size() - 3);
}

TEST_CASE("a reduction for each channel of row-major images copies nothing") {
  manual_seed(0);
  const Tensor x = randn({3, 5, 32, 32});
  const Tensor rows = flatten(transpose(x, 0, 1), 1);
  const std::int64_t before = Allocator::allocated_by_this_thread();
  const std::vector found{sum(x, {0, 2, 3}), max(x, {0, 2, 3}), norm(x, {0, 2, 3})};
  CHECK(Allocator::allocated_by_this_thread() - before < x.size());
  CHECK(gap(stack(found), stack({sum(rows, 1), max(rows, 1), norm(rows, 1)})) < 2e-7);
}

TEST_CASE("pooling many rows of either layout matches the reductions of their windows") {
  manual_seed(0);
  const Tensor given = variable(round(2 * randn({2, 21, 6, 86}, f64)));
  const Tensor windows = reshape(given, {2, 21, 3, 2, 43, 2});
  const Tensor seed = randn({2, 21, 3, 43}, f64);
  for (const Tensor& x : {given, channels_last(given)}) {
    const Tensor pooled = avg_pool2d(x, 2);
    const Tensor plain = mean(windows, {3, 5});
    CHECK(gap(pooled, plain) < 1e-15);
    CHECK(gap(vjp(pooled, seed, {.keep_tape = true})[given],
              vjp(plain, seed, {.keep_tape = true})[given]) < 1e-15);
    const Tensor largest = adaptive_max_pool2d(x, {3, 43});
    CHECK(gap(largest, max(windows, {3, 5})) == 0);
    CHECK(gap(vjp(largest, seed, {.keep_tape = true})[given],
              vjp(max_pool2d(x, 2), seed, {.keep_tape = true})[given]) == 0);
  }
}

TEST_CASE("group norm matches its definition in either layout, far from zero") {
  manual_seed(0);
  for (const std::int64_t images : {1, 3}) {
    const std::vector in{variable(1000 + randn({images, 18, 7, 5})), variable(randn({18})),
                         variable(randn({18}))};
    const Tensor seed = randn(in[0].shape());
    const Tensor rows = reshape(in[0].to(DType::f64), {images, 2, -1});
    const Tensor centred = rows - mean(rows, 2, {.keepdims = true});
    const Tensor unit = centred * rsqrt(mean(square(centred), 2, {.keepdims = true}) + 1e-5);
    const auto fitted = [](const Tensor& x) { return reshape(x.to(DType::f64), {18, 1, 1}); };
    const Tensor expected = reshape(unit, seed.shape()) * fitted(in[1]) + fitted(in[2]);
    const Gradients plain = vjp(expected, seed.to(DType::f64));
    for (const Tensor& x : {in[0], channels_last(in[0])}) {
      const Tensor y = group_norm(x, 2, in[1], in[2]);
      CHECK(gap(y, expected) < 1e-6);
      const Gradients fused = vjp(y, seed);
      for (const Tensor& input : in) CHECK(gap(fused[input], plain[input]) < 2e-6);
    }
  }
}

TEST_CASE("a matmul does not repeat an operand that several heads share") {
  manual_seed(0);
  const Tensor q = variable(randn({2, 2, 8, 1, 16}, f64));
  const Tensor k = variable(randn({2, 2, 1, 16, 64}, f64));
  const Tensor seed = randn({2, 2, 8, 1, 64}, f64);
  const std::int64_t before = Allocator::allocated_by_this_thread();
  const Tensor y = matmul(q, k);
  const Gradients shared = vjp(y, seed);
  CHECK(Allocator::allocated_by_this_thread() - before < 2 * 8 * k.size());

  const Tensor expected = matmul(q, expand(k, {2, 2, 8, 16, 64}));
  const Gradients repeated = vjp(expected, seed);
  CHECK(gap(y, expected) < 1e-14);
  for (const Tensor& x : {q, k}) CHECK(gap(shared[x], repeated[x]) < 1e-14);
}

}  // namespace weft::test
