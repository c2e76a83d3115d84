#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("mismatched shapes give an error with the op and the values") {
  const Tensor x = zeros({32, 10});
  const Tensor images = zeros({1, 3, 4, 4});
  CHECK(error_of([&] {
          matmul(x, zeros({12, 4}));
        }) == "matmul: inner sizes must agree, got [32, 10] and [12, 4]");
  CHECK(error_of([&] {
          matmul(zeros({2, 1, 1}), zeros({3, 1, 1}));
        }) == has("matmul", "[2]", "[3]"));
  CHECK(error_of([&] { matmul(x, zeros({})); }) == has("matmul", "[]"));
  CHECK(error_of([&] { x + zeros({3}); }) == has("add", "[32, 10]", "[3]"));
  CHECK(error_of([&] { linear(x, zeros({4, 9})); }) == has("linear", "[32, 10]", "[4, 9]"));
  CHECK(error_of([&] { linear(x, zeros({4, 10}), zeros({5})); }) == has("linear", "[4]", "[5]"));
  CHECK(error_of([&] { softmax(x, 2); }) == has("softmax", "dimension 2"));
  CHECK(error_of([&] { add_all({x, zeros({10})}); }) == has("add_all", "[32, 10]", "[10]"));
  CHECK(error_of([&] { reshape(x, {7, 5}); }) == has("reshape", "[32, 10]", "[7, 5]"));
  CHECK(error_of([&] { reshape(x, {-1, -1}); }) == has("reshape", "[-1, -1]"));
  CHECK(error_of([&] { reshape(x, {7, -1}); }) == has("reshape", "[7, -1]"));
  CHECK(error_of([&] { transpose(x, 0, 2); }) == has("transpose", "[32, 10]", "dimension 2"));
  CHECK(error_of([&] { permute(x, {0, 0}); }) == has("permute", "[0, 0]"));
  CHECK(error_of([&] { broadcast_to(x, {10}); }) == has("broadcast_to", "[32, 10]", "[10]"));
  CHECK(error_of([&] { slice(x, 1, 4, 11); }) == has("slice", "4 to 11", "[32, 10]"));
  CHECK(error_of([&] { sum(x, {1, -1}); }) == has("sum", "repeat", "[1, -1]"));
  CHECK(error_of([&] { mean(x, 5); }) == has("mean", "dimension 5"));
  CHECK(error_of([&] { cat({x, zeros({1, 9})}); }) == has("cat", "[32, 10]", "[1, 9]"));
  CHECK(error_of([&] { cat({}); }) == has("cat", "at least one"));
  CHECK(error_of([&] { conv2d(images, zeros({8, 2, 3, 3})); }) == has("conv2d", "[8, 2, 3, 3]"));
  CHECK(error_of([&] { conv2d(images, zeros({8, 3, 5, 5})); }) == has("conv2d", "must fit"));
  CHECK(error_of([&] { conv2d(images, images, {.stride = 0}); }) == has("conv2d", "stride", "0"));
  CHECK(error_of([&] { x.item<float>(); }) == has("item", "[32, 10]"));
  CHECK(error_of([&] { assign(variable(x), zeros({10})); }) == has("assign", "[10]", "[32, 10]"));
}

TEST_CASE("invalid arguments give an error with the op and the values") {
  const Tensor x = zeros({32, 10});
  const Tensor images = zeros({1, 3, 4, 4});
  CHECK(error_of([&] { max(zeros({0, 2}), 0); }) == has("max", "at least one element"));
  CHECK(error_of([&] { argmin(x, 2); }) == has("argmin", "dimension 2"));
  CHECK(error_of([&] { topk(x, 11); }) == has("topk", "0 to 10", "11"));
  CHECK(error_of([&] { norm(x, 0, {.p = 0.5}); }) == has("norm", "0.5"));
  CHECK(error_of([&] { clamp(x, 1, 0); }) == has("clamp", "1 and 0"));
  CHECK(error_of([&] { clamp(arange(2), 0.5, 1); }) == has("clamp", "0.5", "i64"));
  CHECK(error_of([&] { where(x, x, x); }) == has("where", "bool", "f32"));
  CHECK(error_of([&] { where(x > 0, x, zeros({3})); }) == has("where", "[3]"));
  CHECK(error_of([&] { masked_fill(select(x, 0, 0), x > 0, 1); }) ==
        has("masked_fill", "[10]", "[32, 10]"));
  CHECK(error_of([&] { static_cast<void>(x & x); }) == has("and", "bool", "f32"));
  CHECK(error_of([&] { any(x); }) == has("any", "bool"));
  CHECK(error_of([&] { tril(zeros({3})); }) == has("tril", "[3]"));
  CHECK(error_of([&] { select(x, 1, -11); }) == has("select", "-11", "size 10"));
  CHECK(error_of([&] { squeeze(x, 0); }) == has("squeeze", "[32, 10]"));
  CHECK(error_of([&] { unsqueeze(x, 3); }) == has("unsqueeze", "3"));
  CHECK(error_of([&] { split(x, 0); }) == has("split", "positive"));
  CHECK(error_of([&] { split_sizes(x, {30, 3}); }) == has("split_sizes", "32", "[30, 3]"));
  CHECK(error_of([&] { stack({x, zeros({10})}); }) == has("stack", "[32, 10]", "[10]"));
  CHECK(error_of([&] { flip(x, {0, -2}); }) == has("flip", "repeat"));
  CHECK(error_of([&] { pad(x, 0, -1, 0); }) == has("pad", "-1"));
  CHECK(error_of([&] { pad(x, 0, 0, 1L << 62); }) == has("too many elements"));
  CHECK(error_of([&] { scatter_add(x, 0, arange(3), x); }) == has("scatter_add", "[3]"));
  CHECK(error_of([&] { values(scatter_add(zeros({2}), 0, arange(3), ones({3}))); }) ==
        has("scatter_add", "index 2", "size 2"));
  CHECK(error_of([&] { values(one_hot(arange(1), 0)); }) == has("one_hot", "index 0", "size 0"));
  CHECK(error_of([&] {
          conv2d(images, zeros({2, 1, 1, 1}), {.groups = 2});
        }) == has("conv2d", "2 groups"));
  CHECK(error_of([&] {
          conv2d(images, zeros({2, 3, 2, 2}), {.dilation = 4});
        }) == has("conv2d", "must fit", "dilation 4"));
  CHECK(error_of([&] { max_pool2d(images, 5); }) == has("max_pool2d", "must fit"));
  CHECK(error_of([&] { avg_pool2d(images, 2, {.padding = 2}); }) ==
        has("avg_pool2d", "twice the padding"));
  CHECK(error_of([&] {
          scatter_add(x, 1, zeros({32, 1}, {DType::i64}), x);
        }) == has("scatter_add", "[32, 1]"));
  CHECK(error_of([&] { max_pool2d(zeros({0, 1L << 40, 2}), 1); }) == has("max_pool2d", "at most"));
  CHECK(error_of([&] { resize(images, 0); }) == has("resize", "0 by 0"));
  CHECK(error_of([&] { attention(x, x, zeros({3, 10})); }) == has("attention", "[3, 10]"));
  CHECK(error_of([&] { attention(x, x, x, {.mask = x > 0}); }) ==
        has("attention", "[32, 32]", "[32, 10]"));
  CHECK(error_of([&] { randint(3, 3, {1}); }) == has("randint", "3 and 3"));
}

TEST_CASE("mismatched dtypes give an error with the op and the values") {
  const Tensor x = zeros({2, 2});
  CHECK(error_of([&] { x* x.to(DType::f64); }) == has("multiply", "f32", "f64"));
  CHECK(error_of([&] { matmul(x, x.to(DType::f64)); }) == has("matmul", "f32", "f64"));
  CHECK(error_of([&] { exp(arange(3)); }) == has("exp", "floating", "i64"));
  CHECK(error_of([&] { arange(3) / arange(3); }) == has("divide", "floating", "i64"));
  CHECK(error_of([&] { arange(3) * 0.5; }) == has("multiply", "0.5", "i64"));
  CHECK(error_of([&] { -x.to(DType::boolean); }) == has("negate", "bool"));
  CHECK(error_of([&] { variable(arange(3)); }) == has("variable", "i64"));
  CHECK(error_of([&] { index_select(x, 0, zeros({1})); }) == has("index_select", "i64", "f32"));
  CHECK(error_of([&] { exp(Tensor()); }) == has("undefined"));
}

TEST_CASE("an index out of range is an error, at the latest when a result is read") {
  const Tensor x = zeros({3, 2});
  CHECK(error_of([&] {
          values(index_select(x, 0, tensor<std::int64_t>({0, 3})));
        }) == has("index_select", "index 3", "size 3"));
  CHECK(error_of([&] {
          values(gather(x, 1, tensor<std::int64_t>({0, 1, -1}, {3, 1})));
        }) == has("gather", "index -1"));
  CHECK(error_of([&] { gather(x, 1, reshape(arange(2), {2, 1})); }) == has("gather", "[2, 1]"));
}

static_assert(!std::is_reference_v<decltype(Tensor().shape())>);
static_assert(!std::is_convertible_v<double, Tensor> && !std::is_convertible_v<double, Operand>);

}  // namespace weft::test
