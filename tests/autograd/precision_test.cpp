// bf16, and the scope that mixes it with f32.
#include "tests/support/support.h"

namespace weft::test {

constexpr TensorOptions bf16{.dtype = DType::bf16};

TEST_CASE("bf16 rounds to nearest with ties to even, and keeps NaN and infinity") {
  constexpr float ulp = 0x1p-7;
  const auto full_nan = std::bit_cast<float>(0x7FFFFFFF);
  const auto slight_nan = std::bit_cast<float>(0x7F800001);
  const Tensor x = tensor<float>(
      {1 + ulp / 2, 1 + 1.5F * ulp, 1 + 0.51F * ulp, -3e38F, 3.4e38F, full_nan, slight_nan});
  CHECK(gap(values(slice(x.to(DType::bf16), 0, 0, 3)), {1, 1 + 2 * ulp, 1 + ulp}) == 0);
  CHECK(gap(values(slice(x.to(DType::bf16), 0, 3, 7)), {-0x1.c4p127, INFINITY, NAN, NAN}) == 0);
  CHECK(to_string(tensor<float>({1.5, -2}).to(DType::bf16)) == "[ 1.5 -2. ]");
}

TEST_CASE("a scalar is rounded to bf16 only in a comparison, and sums do not accumulate in bf16") {
  CHECK((ones({}, bf16) - 0.999).item<double>() == doctest::Approx(0.001).epsilon(1e-5));
  CHECK(equal(full({}, 0.1, bf16), 0.1).item<bool>());
  CHECK(sum(ones({4'096}, bf16)).item<double>() == 4'096);
  if (has_bf16()) CHECK(matmul(ones({4'096}, bf16), ones({4'096}, bf16)).item<double>() == 4'096);
  CHECK(values(cumsum(ones({1'024}, bf16), 0)).back() == 1'024);
  CHECK(values(ones({3'000}, bf16) + arange(3'000).to(DType::bf16) * 0) == Values(3'000, 1));
  manual_seed(0);
  CHECK(max(rand({5'000}, bf16)).item<double>() < 1);
}

TEST_CASE("autocast runs matmuls in bf16 and sums in f32, and lets ops mix the two dtypes") {
  if (!has_bf16()) return;
  const Tensor x = ones({2, 2, 2, 2});
  const Tensor narrow = x.to(DType::bf16);
  CHECK(error_of([&] { x + narrow; }) == has("f32", "bf16"));
  const MixedPrecision precision;
  for (const Tensor& y : {matmul(x, narrow), linear(x, ones({2, 2}), ones({2})), conv2d(x, x),
                          attention(x, x, x, {.mask = x}), relu(narrow) * 2,
                          placed(nn::Conv2d(2, 2, 1))(x), placed(nn::BatchNorm(2))(narrow)}) {
    CHECK(y.dtype() == DType::bf16);
  }
  for (const Tensor& y : {x + narrow, cat({narrow, x}), stack({x, narrow}), add_all({narrow, x}),
                          where(narrow < x, narrow, x), sum(narrow), mean(narrow), var(narrow),
                          norm(narrow), softmax(narrow, 0), logsumexp(narrow), cumsum(narrow, 0),
                          layer_norm(narrow), losses::mse(narrow, x)}) {
    CHECK(y.dtype() == DType::f32);
  }
  CHECK(matmul(x.to(DType::f64), x.to(DType::f64)).dtype() == DType::f64);
  const MixedPrecision off(false);
  CHECK(matmul(x, x).dtype() == DType::f32);
}

TEST_CASE("a weight that was autocast under NoGrad still gets gradients afterwards") {
  if (!has_bf16()) return;
  const Tensor w = variable(ones({1, 1}));
  const MixedPrecision precision;
  {
    const NoGrad no_grad;
    CHECK(matmul(w, full({1, 1}, 3)).item<double>() == 3);
  }
  const Tensor gradient = backward(matmul(w, full({1, 1}, 3)))[w];
  CHECK(gradient.item<double>() == 3);
  CHECK(gradient.dtype() == DType::f32);
}

TEST_CASE("a rule computes in its forward's dtypes, in whatever scope backward is called") {
  const Tensor w = variable(ones({1, 1}));
  const Tensor loss = matmul(w, full({1, 1}, 1.001));
  const Tensor again = recompute([&] { return matmul(w, full({1, 1}, 1.001)); });
  const MixedPrecision precision;
  CHECK(backward(loss)[w].item<float>() == 1.001F);
  CHECK(backward(again)[w].item<float>() == 1.001F);
}

}  // namespace weft::test
