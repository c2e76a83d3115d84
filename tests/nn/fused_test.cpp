// The layers' fused kernels, against their definitions in plain ops and in f64.
#include "nn/modules/batch_norm_op.h"
#include "tensor/backend.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

/// Compares the results and all gradients. The inputs are first rounded to `dtype`.
void check_against(const Function& definition, const Function& fused, const Tensors& inputs,
                   DType dtype, double tolerance) {
  Tensors exact;
  Tensors narrow;
  for (const Tensor& x : inputs) {
    narrow.push_back(variable(x.to(dtype)));
    exact.push_back(variable(narrow.back().to(DType::f64)));
  }
  const Tensor expected = definition(exact);
  const Tensor found = fused(narrow);
  CHECK(gap(found, expected) < tolerance);
  const Tensor seed = randn(expected.shape()).to(found.dtype());
  const Gradients by_definition = vjp(expected, seed.to(DType::f64));
  const Gradients by_kernel = vjp(found, seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    CAPTURE(i);
    CHECK(gap(by_kernel[narrow[i]], by_definition[exact[i]]) < tolerance);
  }
}

/// bf16 has 8 bits, and a gradient is rounded a few times.
void check_against(const Function& definition, const Function& fused, const Tensors& inputs) {
  check_against(definition, fused, inputs, DType::f32, 3e-6);
  if (has_bf16()) check_against(definition, fused, inputs, DType::bf16, 0x1p-6);
}

Tensor plain_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias) {
  return matmul(softmax(matmul(q, transpose(k, -1, -2)) / std::sqrt(q.shape()[-1]) + bias, -1), v);
}

Tensor causal_bias(std::int64_t queries, std::int64_t keys) {
  return triu(full({queries, keys}, -INFINITY, {DType::f64, device()}), 1);
}

}  // namespace

TEST_CASE("attention matches its definition, over several blocks of queries and keys") {
  manual_seed(0);
  // The heads, queries, keys, and the widths of keys and of values.
  for (const Shape& size : {Shape{1, 270, 530, 8, 3}, Shape{3, 131, 47, 20, 70},
                            Shape{2, 7, 2, 64, 64}, Shape{1, 271, 301, 6, 4}}) {
    for (const bool causal : {false, true}) {
      INFO(size, causal ? " causal" : "");
      const Tensor bias = causal ? causal_bias(size[1], size[2]) : scalar(0);
      check_against(
          [&](const Tensors& x) { return plain_attention(x[0], x[1], x[2], bias); },
          [&](const Tensors& x) { return attention(x[0], x[1], x[2], {.causal = causal}); },
          {randn({size[0], size[1], size[3]}), randn({size[0], size[2], size[3]}),
           randn({size[0], size[2], size[4]})});
    }
  }
}

TEST_CASE("attention takes masks, shared keys and values, and any layout") {
  manual_seed(0);
  const Tensor seen =
      (rand({2, 1, 9, 300}) < 0.3) & (arange(300) >= 260);  // none in the first block
  const Tensor bias = randn({9, 300}).to(DType::bf16).to(DType::f64);
  for (const Tensor& mask : {seen, bias}) {
    const bool is_bool = mask.dtype() == DType::boolean;
    const Tensor added = is_bool ? where(seen, scalar(0), -INFINITY) : bias;
    check_against(
        [&](const Tensors& x) { return plain_attention(transpose(x[0], 1, 3), x[1], x[2], added); },
        [&](const Tensors& x) {
          return attention(transpose(x[0], 1, 3), x[1], x[2],
                           {.mask = is_bool ? seen : bias.to(x[0].dtype())});
        },
        {randn({2, 5, 9, 3}), randn({2, 1, 300, 5}), randn({300, 4})});
  }
}

TEST_CASE("in attention, a query that sees nothing gets zeros, and NaN is passed on") {
  const Tensor x = variable(reshape(arange(8).to(DType::f32), {8, 1}));
  const Tensor y = attention(x, x, x, {.mask = diag_embed(arange(8)) > 1});
  CHECK(values(y) == Values{0, 0, 2, 3, 4, 5, 6, 7});
  CHECK(values(backward(sum(y))[x]) == Values{0, 0, 1, 1, 1, 1, 1, 1});
  const Tensor q = where(equal(x, 2), NAN, zeros_like(x));
  CHECK(gap(values(attention(q, x, x)), {3.5, 3.5, NAN, 3.5, 3.5, 3.5, 3.5, 3.5}) == 0);
}

TEST_CASE(
    "a query whose keys are all masked by a large number weighs them equally, also in backward") {
  for (const double number : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    const Tensor v = variable(randn({8, 4}));
    const Tensor y = attention(randn({8, 4}), randn({8, 4}), v, {.mask = full({8, 8}, number)});
    CHECK(gap(values(backward(sum(y))[v]), Values(32, 1)) < 1e-6);
  }
}

// 256 and 257 are one number in bf16, and the weights would be equal.
TEST_CASE("attention's scores are in f32 under bf16") {
  if (!has_bf16()) return;
  const MixedPrecision precision;
  for (const std::int64_t queries : {1, 8}) {
    const Tensor y = attention(ones({queries, 2}), tensor<float>({256, 0, 256, 1}, {2, 2}),
                               tensor<float>({0, 1}, {2, 1}), {.scale = 1});
    CHECK(gap(values(y), Values(queries, 1 / (1 + std::exp(-1.0)))) < 0x1p-8);
  }
}

TEST_CASE("self-attention with one matmul matches attention to the same tokens as a context") {
  manual_seed(0);
  for (const bool causal : {false, true}) {
    nn::MultiheadAttention layer = placed(nn::MultiheadAttention(24, 3, {.causal = causal}));
    nn::MultiheadAttention exact = layer.clone();
    exact.to(DType::f64);
    const Tensor mask =
        unsqueeze(unsqueeze(arange(19) < tensor<std::int64_t>({19, 11}, {2, 1}), 1), 1);
    check_against([&](const Tensors& x) { return exact.attend(x[0], x[0], mask); },
                  [&](const Tensors& x) { return layer.attend(x[0], {}, mask); },
                  {randn({2, 19, 24})}, DType::f32, 3e-6);
  }
}

TEST_CASE("a ViT's features are its first token, though its last block computes no other") {
  manual_seed(0);
  nn::ViT model =
      placed(nn::ViT({.width = 8, .depth = 2, .heads = 2}, {.classes = 0, .size = 16, .patch = 4}));
  model.to(DType::f64);
  const Tensor x = randn({3, 3, 16, 16}).to(DType::f64);
  const Tensor seed = randn({3, 8}).to(DType::f64);
  const Tensor first = select(model.tokens(x), 1, 0);
  const Tensor features = model(x);
  CHECK(gap(features, first) < 1e-13);
  CHECK(gap(named(vjp(features, seed), model), named(vjp(first, seed), model)) < 1e-12);
}

TEST_CASE("layer norm matches its definition, with its weight and bias") {
  manual_seed(0);
  for (const Shape& shape : {Shape{150, 37}, Shape{3, 700}}) {
    check_against(
        [](const Tensors& x) {
          const Tensor centred = x[0] - mean(x[0], 1, {.keepdims = true});
          return centred * rsqrt(mean(square(centred), 1, {.keepdims = true}) + 1e-5) * x[1] + x[2];
        },
        [](const Tensors& x) { return layer_norm(x[0], x[1], x[2]); },
        {3 + randn(shape), randn({shape[1]}), randn({shape[1]})});
  }
  if (!backend(device()).has(Fused::layer_norm)) return;
  for (const float size : {1e-25F, 1e25F})  // whose squares are beyond f32
    CHECK(gap(values(layer_norm(tensor<float>({-size, size}), {}, {}, 0)), {-1, 1}) < 1e-6);
}

TEST_CASE("max pooling matches pooling along each axis in turn, with ties and NaN") {
  manual_seed(0);
  const auto by_axes = [](const Tensor& x, Size2d kernel, PoolOptions options) {
    return squeeze(max_pool2d(unsqueeze(x, 0), kernel, options), 0);  // the kernel takes only 4-D
  };
  for (const auto& [size, settings] : std::vector<std::pair<Size2d, PoolOptions>>{
           {3, {.stride = 2, .padding = 1}},
           {{2, 5}, {.stride = {3, 1}, .padding = {1, 2}, .ceil_mode = true}},
           {{1, 4}, {.stride = 3, .padding = {0, 2}, .ceil_mode = true}},
           {2, {.stride = {1, 100}}},
           {2, {}}}) {
    const Size2d kernel = size;
    const PoolOptions options = settings;
    // Short rows are pooled across the channels, and long ones along their length.
    for (const Shape& shape : {Shape{2, 19, 9, 11}, Shape{2, 3, 5, 71}, Shape{70, 1, 7, 6}}) {
      const Tensor ties = round(randn(shape));
      check_against([&](const Tensors& x) { return by_axes(x[0], kernel, options); },
                    [&](const Tensors& x) { return max_pool2d(x[0], kernel, options); }, {ties});
      const Tensor odd = where(ties > 1, NAN, where(ties < 1, -INFINITY, ties));
      CHECK(gap(max_pool2d(odd, kernel, options), by_axes(odd, kernel, options)) == 0);
      // The padding gets no gradient, even where it ties with every pixel.
      const Tensor lowest = variable(full(shape, -INFINITY));
      const Tensor seed = randn(max_pool2d(ties, kernel, options).shape());
      CHECK(gap(vjp(max_pool2d(lowest, kernel, options), seed)[lowest],
                vjp(by_axes(lowest, kernel, options), seed)[lowest]) < 3e-6);
    }
  }
}

TEST_CASE("a batch norm adds a residual before its ReLU") {
  manual_seed(0);
  const Shape shape{9, 35, 5, 4};
  check_against(
      [](const Tensors& x) {
        return relu(nn::plain_normalize(x[0], x[1], x[2], {{}, {}, 0, true}, 1e-5, false) + x[3]);
      },
      [](const Tensors& x) {
        return nn::normalize(x[0], x[1], x[2], nn::batch_statistics("test", x[0], {}), 1e-5, true,
                             x[3]);
      },
      {randn(shape), randn({35}), randn({35}), randn(shape)});
}

TEST_CASE(
    "convolutions of one input add its gradient up, and write to no gradient that is shared") {
  manual_seed(0);
  const Function branches = [](const Tensors& x) {
    const Tensor shared = 2 * x[0];
    const Tensor strided = conv2d(shared, x[1], {.stride = 2});
    const Tensor same = conv2d(shared, x[2], {.padding = 1}) + shared;
    return cat({flatten(strided), flatten(square(same))});
  };
  check_against(
      branches, branches,
      {permute(randn({3, 6, 5, 50}), {0, 3, 1, 2}), randn({20, 50, 1, 1}), randn({50, 50, 3, 3})},
      DType::f32, 3e-6);
}

TEST_CASE("inference, with convolutions and norms as one op, follows every change of the weights") {
  manual_seed(0);
  nn::ResNet model =
      placed(nn::ResNet({.blocks = {1, 1}, .width = 32}, {.classes = 0, .small_stem = true}));
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const Tensor x = randn({2, 3, 16, 16});
  const auto check_inference = [&] {
    model.eval();
    const Tensor by_layers = model(x);
    const NoGrad no_grad;
    CHECK(gap(model(x), by_layers) < 1e-6);
  };
  check_inference();
  model.train();
  optimizer.step(backward(mean(square(model(x)))));
  check_inference();
  for (const Tensor& weight : model.parameters()) assign(weight, flip(weight, 0));
  check_inference();
}

}  // namespace weft::test
