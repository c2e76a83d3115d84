// The public names of tensor/ and autograd/.
#include <weft/autograd/eigen.h>

#include "every_name.h"

using namespace weft;

namespace every_name {
namespace {

void use_factories() {
  const TensorOptions f64{.dtype = DType::f64, .device = Device::cpu()};
  std::array<float, 2> block{1, 2};
  const Tensor x = from_span(std::span(block), {2});
  expect(holds(from_bytes(std::as_bytes(std::span(block)), {2}, DType::f32), {1, 2}));
  expect(holds(tensor<bool>({true, false}), {1, 0}) && holds(tensor<double>({3}, {1, 1}), {3}));
  expect(holds(full({1}, 7, f64), {7}) && holds(zeros({1}, like(x)), {0}) && holds(ones({}), {1}));
  expect(holds(full_like(x, 3) + zeros_like(x) + ones_like(x), {4, 4}));
  expect(holds(linspace(0, 1, 3), {0, 0.5, 1}) && holds(eye(2), {1, 0, 0, 1}));
  expect(holds(arange(2), {0, 1}));
  manual_seed(0);
  expect_finite({rand({2}), randn({2}), randint(0, 5, {2}), randperm(3), bernoulli({2}, 0.5)});

  expect(x.defined() && !Tensor().defined() && x.ndim() == 1 && x.size() == 2);
  expect(x.shape() == Shape{2} && (x + x).shape() == Shape{2});
  expect(x.to(DType::f64).dtype() == DType::f64 && x.to(Device::cpu()).device().is_cpu());
  expect(sum(x).item<int>() == 3 && x.to_vector<float>() == std::vector<float>{1, 2});
  (x * 2).copy_to(std::span(block));
  expect(block[1] == 4 && printed(x) == to_string(x));
  expect(Operand(x).where().line() == Source::current().line());
  expect(holds(Readback(x).get(), {1, 2}));

  const RowMajorMatrix<double> matrix = to_eigen<double>(x);
  expect(holds(from_eigen(matrix), {1, 2}));

  NamedTensors named{NamedTensors::Entry{"a", x}};
  named.add("b", x);
  expect(named.contains("b") && named.size() == 2 && holds(named.at("a"), {1, 2}));
  expect(named.end() - named.begin() == 2 && NamedTensors().size() == 0);
  expect(NamedTensors(std::map<std::string, Tensor>{{"a", x}}).size() == 1);
}

void use_scopes() {
  const Tensor w = variable(ones({2, 2}));
  {
    const NoGrad no_grad;
    expect(!(w * w).is_tracked());
  }
  const MixedPrecision precision(true);
  const AnomalyCheck anomalies(true);
  const SampleScope samples(
      Samples{.seed = 1, .step = 0, .begin = 0, .end = 2, .views = 1, .first_view = 0});
  expect(MixedPrecision::is_on() && AnomalyCheck::is_on() && matmul(w, w).dtype() == DType::bf16);
}

void use_elementwise(const Tensor& x) {
  expect(holds(x + x - x * x / x, {1, 2, 3, 4}) && holds(((x + 1) * 4 - 4) / 2, {2, 4, 6, 8}));
  expect(holds(1 + 2 * (1 - 12 / -x), {27, 15, 11, 9}));
  expect_finite({maximum(x, x), minimum(x, x), pow(x, x), pow(x, 2), pow(2, x), add_all({x, x})});
  expect_finite({square(x), sqrt(x), exp(x), log(x), tanh(x), relu(x), leaky_relu(x, 0.1)});
  expect_finite({rsqrt(x), expm1(x), log1p(x), sin(x), cos(x), erf(x), sigmoid(x), softplus(x)});
  expect_finite({silu(x), gelu(x, GeluOptions{.approximate = true}), abs(x), clamp(x, 0, 2)});
  expect_finite({sign(x), floor(x), ceil(x), round(x)});

  const Tensor y = 5 - x;
  expect_finite({(x < y), (x <= y), (x > y), (x >= y), (x < 2), (x <= 2), (x > 2), (x >= 2)});
  expect_finite({(2 < x), (2 <= x), (2 > x), (2 >= x), is_nan(x), is_finite(x)});
  expect_finite({equal(x, y), equal(x, 2), not_equal(x, y), not_equal(x, 2)});
  const Tensor mask = x > 2;
  expect(holds(((mask & ~mask) | mask) ^ (x > 3), {0, 0, 1, 0}));
  expect(holds(where(mask, x, y), {4, 3, 3, 4}));
  expect_finite({where(mask, x, 0), where(mask, 0, x), masked_fill(x, mask, 0)});
  expect_finite({tril(x, 0), triu(x, 1)});
}

void use_reductions(const Tensor& x) {
  const ReduceOptions keep{.keepdims = true};
  const VarianceOptions biased{.correction = 0, .keepdims = false};
  expect(holds(sum(x), {10}) && holds(sum(x, 0, keep), {4, 6}) &&
         holds(var(x, 1, biased), {0.25, 0.25}));
  expect_finite({mean(x), mean(x, {0, 1}), max(x), max(x, 0), min(x), min(x, 0), var(x)});
  expect_finite({argmax(x), argmax(x, 0), argmin(x), argmin(x, 0), stddev(x), stddev(x, 0)});
  expect_finite({any(x > 1), any(x > 1, 0), all(x > 1), all(x > 1, 0)});
  expect_finite({norm(x), norm(x, 0, NormOptions{.p = 1, .keepdims = true})});
  expect_finite({logsumexp(x), logsumexp(x, 0), softmax(x, 1), log_softmax(x, 1), cumsum(x, 0)});
  const Sorted sorted = sort(x, -1, SortOptions{.descending = true});
  expect(holds(sorted.values, {2, 1, 4, 3}) && holds(sorted.indices, {1, 0, 1, 0}));
  expect_finite({argsort(x), topk(x, 1, -1, TopkOptions{.largest = false}).values});
}

void use_views(const Tensor& x) {
  const Tensor places = arange(2);
  const Tensor column = unsqueeze(places, 1);
  expect(holds(transpose(x, 0, 1), {1, 3, 2, 4}) && holds(gather(x, 1, column), {1, 4}));
  expect_finite({reshape(x, {-1}), flatten(x), permute(x, {1, 0}), broadcast_to(x, {1, 2, 2})});
  expect_finite({slice(x, 0, 0, 1), select(x, 0, 1), expand(column, {-1, 3}), diagonal(x)});
  expect_finite({squeeze(column), squeeze(column, 1), split(x, 1)[1], split_sizes(x, {1, 1})[1]});
  expect_finite({cat({x, x}), stack({x, x}), diag_embed(x), flip(x, 0), roll(x, 1, 0)});
  for (const Padding mode :
       {Padding::constant, Padding::reflect, Padding::replicate, Padding::circular})
    expect_finite({pad(x, 1, 1, 1, PadOptions{.mode = mode, .value = 0})});
  expect_finite({index_select(x, 0, places), scatter_add(x, 0, column, x), one_hot(places, 2)});
}

void use_layer_ops(const Tensor& x) {
  expect(holds(matmul(x, x), {7, 10, 15, 22}) && holds(linear(x, x, ones({2})), {6, 12, 12, 26}));
  expect_finite({attention(x, x, x, AttentionOptions{.mask = x > 0, .causal = true, .scale = 1})});
  expect_finite(
      {layer_norm(x), rms_norm(x), group_norm(x, 1), dropout(x, 0.5), stochastic_depth(x, 0.5)});

  const Tensor image = reshape(x, {1, 1, 2, 2});
  const PoolOptions pool{.stride = 1, .padding = 0, .ceil_mode = false, .count_include_pad = true};
  expect(holds(conv2d(image, image,
                      ConvolutionOptions{.stride = 1, .padding = 0, .dilation = 1, .groups = 1}),
               {30}));
  expect(holds(max_pool2d(image, 2, pool), {4}) && holds(avg_pool2d(image, 2, pool), {2.5}));
  expect_finite({adaptive_max_pool2d(image, 1), adaptive_avg_pool2d(image, 1)});
  for (const Interpolation mode :
       {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic})
    expect_finite({resize(
        image, 3, ResizeOptions{.mode = mode, .align_corners = false, .antialias = false})});
}

}  // namespace

void use_tensor() {
  constexpr Device gpu = Device::cuda(1);
  expect(gpu.is_cuda() && gpu.index() == 1 && Device() == Device::cpu());
  expect(to_string(gpu) == "cuda:1" && printed(Device::cpu()) == "cpu");
  expect(!describe(Device::cpu()).empty() && cuda_device_count() >= 0 && !version().empty());
  set_tf32(false);
  expect(!tf32());
  set_threads(1);
  expect(threads() == 1 && available_cores() >= 1);
  release_cached_memory();
  reset_peak_memory();
  const MemoryUse memory = memory_use();
  expect(memory.peak == memory.in_use && memory.cached == 0 && memory.allocations >= 0);

  static_assert(Element<float> && dtype_of<std::int64_t> == DType::i64);
  static_assert(is_floating(DType::bf16) && size_of(DType::u8) == 1);
  expect(to_string(DType::boolean) == "bool" && printed(DType::f32) == "f32");

  Shape shape{2, 3};
  shape.push_back(Shape::Integer(4).value);
  shape[0] = 1;
  expect(std::as_const(shape)[-1] == 4 && shape.size() == 3 && shape.elements() == 12);
  expect(Shape(std::vector<std::int64_t>(shape.begin(), shape.end())) == shape && Shape().empty());
  expect(to_string(shape) == "[1, 3, 4]" && printed(Dims(1)) == "[1]" && Dims{0, 2}.size() == 2);
  static_assert(Size2d(3).height == 3 && Size2d(3, 5).width == 5);

  use(Error("a program's own"), InputError("a program's own"));
  try {
    io::load_npy("absent.npy");
    expect(false);
  } catch (const InputError& error) {
    expect(std::string(error.what()).find("absent.npy") != std::string::npos);
  }
}

void use_autograd() {
  use_factories();
  use_scopes();

  const Tensor w = variable(zeros({2}, {.dtype = DType::f64}), VariableOptions{.trainable = false});
  assign(w, tensor<double>({1, 2}));
  set_trainable(w, true);
  expect(w.is_variable() && w.is_tracked() && !detach(w).is_tracked());

  Gradients total;
  total.accumulate(backward(sum(w * w), BackwardOptions{.keep_tape = true, .reduce = false}), 1);
  expect(total.contains(w) && total.only({w}).size() == 1 && holds(reduce(total)[w], {2, 4}));
  const VjpOptions options{
      .with_respect_to = {w}, .differentiable = true, .keep_tape = true, .reduce = true};
  expect(holds(vjp(w * w, ones_like(w), options)[w], {2, 4}));

  expect(holds(backward(sum(recompute([w] { return w * w; })))[w], {2, 4}));
  expect(holds(recompute([](const Tensor& a, const Tensor& b) { return a * b; }, w, w), {1, 4}));
  nn::ReLU layer;
  expect(holds(recompute(layer, w), {1, 2}));

  using Inputs = const std::vector<Tensor>&;
  const CustomRule rule = [](Inputs, const Tensor&, const Tensor& g) { return std::vector{2 * g}; };
  const GradientCheck check = check_gradients(
      [&](Inputs in) {
        return custom_op(
            "twice", in, [](Inputs x) { return 2 * x[0]; }, rule);
      },
      {detach(w)}, GradientCheckOptions{.step = 1e-6, .tolerance = 1e-6});
  expect(static_cast<bool>(check) && check.passed && check.gap < 1e-6);
  use(check.input, check.element, check.from_tape, check.from_differences);
}

void use_ops() {
  const Tensor x = tensor<float>({1, 2, 3, 4}, {2, 2});
  use_elementwise(x);
  use_reductions(x);
  use_views(x);
  use_layer_ops(x);
}

}  // namespace every_name
