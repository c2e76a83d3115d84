// A GPU's kernels against the CPU's, at sizes and addresses that reach each of their paths.
#include <cmath>

#include "autograd/engine/tape.h"
#include "autograd/ops/rules.h"
#include "datasets/views.h"
#include "nn/modules/batch_norm_op.h"
#include "tensor/backend.h"
#include "tensor/compute.h"
#include "tensor/kernels/bfloat16.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

using In = const std::vector<Tensor>&;

/// Checks the value and the gradients on the GPU against those on the CPU.
void check_against_cpu(const std::vector<Shape>& shapes,
                       const std::function<Tensor(In)>& function) {
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::f64, 1e-13}, {DType::f32, 3e-6}, {DType::bf16, 0x1p-6}}) {
    if (dtype == DType::bf16 && !has_bf16()) continue;
    CAPTURE(dtype);
    const auto results_on = [&, dtype = dtype](Device where) {
      manual_seed(0);
      std::vector<Tensor> inputs;
      inputs.reserve(shapes.size());
      for (const Shape& shape : shapes)
        inputs.push_back(variable(weft::randn(shape, {dtype}).to(where)));
      std::vector<Tensor> results{function(inputs)};
      const Gradients gradients =
          vjp(results[0], weft::randn(results[0].shape(), {dtype}).to(where));
      for (const Tensor& input : inputs) results.push_back(gradients[input]);
      return results;
    };
    const std::vector<Tensor> expected = results_on(Device::cpu());
    for (std::size_t i = 0; const Tensor& result : results_on(device())) {
      CAPTURE(i);
      CHECK(result.device() == device());
      CHECK(gap(result, expected[i++]) < tolerance);
    }
  }
}

/// `x` as `shape`, starting `offset` elements into its memory.
Tensor from_offset(const Tensor& x, std::int64_t offset, const Shape& shape) {
  return reshape(slice(x, 0, offset, offset + shape.elements()), shape);
}

}  // namespace

TEST_CASE("elementwise kernels vectorise where they can, and take any address, stride and tail") {
  for (const std::int64_t offset : {0, 1, 2, 4}) {
    for (const std::int64_t width : {1, 7, 8, 9'001, 40'000}) {
      INFO("offset ", offset, ", width ", width);
      check_against_cpu({{2 * width + 4}, {width}, {2, 1}}, [&](In x) {
        const Tensor rows = from_offset(x[0], offset, {2, width});
        return tanh(rows) * x[1] + x[2] - 3 / exp(rows);
      });
    }
    // Each row starts at another distance from a pack's edge, and the result of cat has gaps.
    check_against_cpu({{5, 12 + offset}}, [](In x) {
      return cat({slice(x[0], 1, 0, 8) * 2, slice(x[0], 1, 4, 9)}, 1);
    });
  }
  check_against_cpu({{2, 3, 2, 2, 3, 2, 2, 4}}, [](In x) {
    return x[0] * permute(x[0], {6, 4, 5, 0, 1, 3, 2, 7});
  });
}

TEST_CASE("every dtype converts to every other as on the CPU") {
  manual_seed(0);
  const Tensor numbers = 200 * relu(weft::randn({1'003}));
  const auto all = {DType::f32, DType::f64, DType::i64, DType::u8, DType::boolean, DType::bf16};
  for (const DType from : all) {
    for (const DType to : all) {
      INFO(from, " to ", to);
      CHECK(gap(numbers.to(from).to(device()).to(to).to(Device::cpu()), numbers.to(from).to(to)) ==
            0);
    }
  }
}

TEST_CASE("sums and softmax take long and short columns, contiguous or strided") {
  for (const Shape& shape : {Shape{1, 70'000, 1},
                             {1, 70'001, 1},
                             {3, 9'000, 1},
                             {9'000, 3, 1},
                             {300, 260, 1},
                             {1, 3'000, 12},
                             {2, 700, 35},
                             {1, 5, 40'000},
                             {700, 6, 3}}) {
    for (const std::int64_t offset : {0, 1}) {
      INFO(shape, " at offset ", offset);
      const auto view = [&](In x) { return from_offset(x[0], offset, shape); };
      check_against_cpu({{shape.elements() + 1}}, [&](In x) { return sum(view(x), 1); });
      check_against_cpu({{shape.elements() + 1}}, [&](In x) { return softmax(view(x), 1); });
      check_against_cpu({{shape.elements() + 1}}, [&](In x) { return log_softmax(view(x), 1); });
    }
  }
  CHECK(sum(arange(100'000)).item<std::int64_t>() == 4'999'950'000);
}

TEST_CASE("indices may repeat, and rows are copied with or without vectorisation") {
  manual_seed(1);
  const Tensor rows = (50 * weft::rand({700})).to(DType::i64);
  for (const std::int64_t width : {1, 7, 64, 200}) {
    check_against_cpu({{50, width}},
                      [&](In x) { return index_select(x[0], 0, rows.to(x[0].device())); });
    check_against_cpu({{width, 50}},
                      [&](In x) { return index_select(x[0], 1, rows.to(x[0].device())); });
  }
  check_against_cpu({{7, 50, 4}}, [&](In x) {
    return gather(x[0], 1, reshape(rows, {7, 25, 4}).to(x[0].device()));
  });
}

TEST_CASE("batch norm takes any number of rows and channels, at any address") {
  for (const Shape& shape : {Shape{5'000, 8}, {3'000, 3}, {40, 1'100}, {9, 9'001}}) {
    for (const std::int64_t offset : {0, 1}) {
      INFO(shape, " at offset ", offset);
      check_against_cpu({{shape.elements() + 1}}, [&](In x) {
        nn::BatchNorm norm(shape[1], {.momentum = offset == 0 ? std::optional(0.1) : std::nullopt});
        norm.to(computed(x[0].dtype()));
        norm.to(x[0].device());
        const Tensor y = norm(from_offset(x[0], offset, shape));
        return y + (norm.running_mean + norm.running_var).to(y.dtype()) +
               norm.num_batches_tracked.to(y.dtype());
      });
    }
  }
}

TEST_CASE("batch norm adds a residual before its ReLU, at any address") {
  for (const Shape& shape : {Shape{700, 16}, {300, 3}, {9, 1'104}}) {
    for (const std::int64_t offset : {0, 1}) {
      INFO(shape, " at offset ", offset);
      const Shape flat{shape.elements() + 1};
      check_against_cpu({flat, flat, {shape[1]}, {shape[1]}}, [&](In x) {
        const Tensor fixed = weft::ones({shape[1]}, {DType::f64, x[0].device()});
        return nn::normalize(from_offset(x[0], offset, shape), x[2], x[3], {fixed / 4, fixed}, 0,
                             /*relu=*/true, from_offset(x[1], offset, shape));
      });
    }
  }
}

TEST_CASE("layer norm takes a weight and a bias, and may change the dtype") {
  for (const Shape& shape : {Shape{197, 384}, {700, 12}, {3, 2'052}, {45, 197}, {1, 8}}) {
    CAPTURE(shape);
    check_against_cpu({shape, {shape[1]}, {shape[1]}},
                      [](In x) { return layer_norm(x[0], x[1], x[2]); });
  }
  if (!has_bf16()) return;
  const auto results_on = [](Device where, DType dtype) {
    manual_seed(0);
    const auto draw = [&](const Shape& shape, DType as) {
      return weft::randn(shape).to(as).to(where);
    };
    const DType other = dtype == DType::f32 ? DType::bf16 : DType::f32;
    const LayerNormalization norm{{.centres = true, .eps = 1e-5},
                                  array_of(draw({24}, DType::f32)),
                                  array_of(draw({24}, DType::f32))};
    const Tensor x = draw({70, 24}, dtype);
    const Tensor g = draw({70, 24}, other);
    std::vector results{zeros_like(g), zeros_like(x), draw({2, 24}, DType::f32)};
    backend(where).layer_norm(norm, array_of(x), array_of(results[0]));
    backend(where).layer_norm_backward(norm, array_of(x), array_of(g), array_of(results[1]),
                                       array_of(results[2]));
    return results;
  };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const std::vector<Tensor> expected = results_on(Device::cpu(), dtype);
    for (std::size_t i = 0; const Tensor& result : results_on(device(), dtype))
      CHECK(gap(result, expected[i++]) < (result.dtype() == DType::bf16 ? 0x1p-7 : 3e-6));
  }
}

TEST_CASE("max pooling takes windows that overlap, overhang or leave gaps, and ties") {
  for (const std::int64_t channels : {3, 16}) {
    for (const PoolOptions options : {PoolOptions{.stride = 2, .padding = 1},
                                      {.stride = 1},
                                      {.stride = {4, 5}},
                                      {.stride = 2, .ceil_mode = true}}) {
      check_against_cpu({{2, channels, 10, 13}}, [&](In x) {
        return max_pool2d(relu(x[0]), {3, 2}, options);
      });
    }
  }
  const Tensor pooled = max_pool2d(tensor<float>({1, NAN, 3, 2}, {1, 1, 2, 2}), 2);
  CHECK(std::isnan(pooled.item<float>()));
}

TEST_CASE("under autocast, a linear layer and a residual add match their casts and plain ops") {
  if (!has_bf16()) return;
  for (const auto& [rows, width] : {std::pair{300, 24}, {5, 7}, {0, 8}}) {
    CAPTURE(rows);
    const Tensor x = variable(randn({rows, width}));
    const Tensor w = variable(randn({width, width}));
    const Tensor b = variable(randn({width}));
    const Tensor seed = randn({rows, width});
    const auto rounded = [](const Tensor& a) { return a.to(DType::bf16); };
    const Tensor plain = x + linear(rounded(x), rounded(w), rounded(b)).to(DType::f32);
    const MixedPrecision precision;
    const Tensor fused = x + linear(x, w, b);
    CHECK(gap(fused, plain) == 0);
    const Gradients gradients = vjp(fused, seed);
    CHECK(gap(gradients[x], vjp(plain, seed)[x]) == 0);
    // The parameters' gradients are not rounded to bf16.
    const Tensor g = rounded(seed).to(DType::f64);
    CHECK(gap(gradients[w], matmul(transpose(g, 0, 1), rounded(x).to(DType::f64))) < 3e-6);
    CHECK(gap(gradients[b], sum(g, 0)) < 3e-6);
  }
}

TEST_CASE("a convolution adds its input's gradient to that of other uses, which stays as it was") {
  // The sum for x[0] is a new tensor, and that for y is also the gradient of x[2].
  check_against_cpu({{2, 8, 6, 6}, {8, 8, 3, 3}, {2, 8, 6, 6}}, [](In x) {
    const Tensor y = conv2d(x[0], x[1], {1, 1});
    const Tensor z = y + conv2d(x[0], x[1], {1, 2, 2}) + 2 * conv2d(y, x[1], {1, 1});
    return conv2d(z + x[2], x[1]);
  });
}

TEST_CASE("attention in bf16 matches f64, in every layout and with or without a causal mask") {
  if (!has_bf16()) return;
  const auto check = [](const std::vector<Shape>& shapes,
                        const std::function<Tensor(In)>& function) {
    const auto results_in = [&](DType dtype) {
      manual_seed(0);
      const auto draw = [&](const Shape& shape) { return randn(shape).to(DType::bf16).to(dtype); };
      std::vector<Tensor> inputs;
      inputs.reserve(shapes.size());
      for (const Shape& shape : shapes) inputs.push_back(variable(draw(shape)));
      std::vector<Tensor> results{function(inputs)};
      const Gradients gradients = vjp(results[0], draw(results[0].shape()));
      for (const Tensor& input : inputs) results.push_back(gradients[input]);
      return results;
    };
    const std::vector<Tensor> expected = results_in(DType::f64);
    for (std::size_t i = 0; const Tensor& result : results_in(DType::bf16))
      CHECK(gap(result, expected[i++]) < 0x1p-6);
  };
  for (const bool causal : {false, true}) {
    CAPTURE(causal);
    const auto attend = [&](In x) { return attention(x[0], x[1], x[2], {.causal = causal}); };
    check({{2, 37, 3, 2, 16}}, [&](In x) { return self_attention(x[0], {.causal = causal}); });
    check({{2, 3, 20, 8}, {2, 3, 45, 8}, {2, 3, 45, 24}}, attend);
    check({{300, 8}, {17, 8}, {17, 8}}, attend);
    check({{2, 3, 20, 8}, {2, 1, 20, 8}, {1, 1, 20, 8}}, attend);  // shared keys and values
    check({{2, 20, 11}}, [&](In x) {                               // rows at odd addresses
      return attend({slice(x[0], 2, 1, 9), slice(x[0], 2, 0, 8), slice(x[0], 2, 3, 11)});
    });
  }
}

TEST_CASE("norms take long and short rows, at any address") {
  for (const Shape& shape : {Shape{700, 12}, {3, 9'000}, {40, 301}, {9'000, 5}}) {
    for (const std::int64_t offset : {0, 1}) {
      INFO(shape, " at offset ", offset);
      check_against_cpu({{shape.elements() + 1}}, [&](In x) {
        const Tensor rows = from_offset(x[0], offset, shape);
        return layer_norm(rows) + rms_norm(rows);
      });
    }
  }
}

TEST_CASE("convolutions take the shapes of a ResNet's") {
  for (const auto& [channels, kernel, stride] :
       {std::array{3, 3, 1}, {3, 7, 2}, {16, 3, 1}, {16, 3, 2}, {16, 1, 2}}) {
    const ConvolutionOptions options{.stride = stride, .padding = kernel / 2};
    check_against_cpu({{2, channels, 8, 8}, {16, channels, kernel, kernel}},
                      [&](In x) { return conv2d(x[0], x[1], options); });
  }
}

TEST_CASE("matmuls take a bias at any address, broadcast batches and single rows") {
  for (const auto& [rows, inputs, outputs] :
       {std::array{33, 20, 24}, {5, 7, 3}, {1, 8, 8}, {8, 8, 1}, {4, 1, 4}}) {
    for (const std::int64_t offset : {0, 1, 4}) {
      const Shape x{rows, inputs};
      const Shape weight{outputs, inputs};
      INFO(x, " with ", weight, " at offset ", offset);
      check_against_cpu({{x.elements() + 4}, {weight.elements() + 4}, {outputs + 4}}, [&](In in) {
        const auto bias = [&](std::int64_t at) { return from_offset(in[2], at, {weight[0]}); };
        return linear(from_offset(in[0], offset, x), from_offset(in[1], 0, weight), bias(0)) +
               linear(from_offset(in[0], 0, x), from_offset(in[1], offset, weight), bias(4)) +
               linear(from_offset(in[0], 0, x), from_offset(in[1], 0, weight), bias(offset));
      });
    }
  }
  check_against_cpu({{1, 5, 6}, {4, 7, 6}},
                    [](In x) { return matmul(x[0], transpose(x[1], 1, 2)); });
}

TEST_CASE("pooling, resizing, masks and cumsum take more elements than there are threads") {
  check_against_cpu({{5, 23, 21, 24}}, [](In x) {
    const Tensor images = permute(x[0], {0, 3, 1, 2});
    const Tensor pooled = max_pool2d(images, 3, {.stride = 2, .padding = 1});
    return cumsum(where(pooled > 1, pooled, resize(images, {12, 11})), 1);
  });
  check_against_cpu({{3, 9'001}}, [](In x) { return cumsum(x[0], 1); });
}

TEST_CASE("a convolution is right on a view at any offset") {
  check_against_cpu({{5, 1, 3, 3}, {4, 1, 2, 2}},
                    [](In x) { return conv2d(slice(x[0], 0, 1, 5), x[1]); });
}

TEST_CASE("TF32 is off until it is asked for") {
  if (!has_bf16()) return;
  manual_seed(0);
  const Tensor x = randn({16, 32, 16, 16});
  const Tensor w = randn({64, 32, 3, 3});
  const Tensor m = randn({256, 256});
  const auto errors = [&] {
    const auto error = [](const auto& op, const Tensor& a, const Tensor& b) {
      return gap(op(a, b), op(a.to(DType::f64), b.to(DType::f64)));
    };
    return Values{error([](auto a, auto b) { return matmul(a, b); }, m, m),
                  error([](auto a, auto b) { return linear(a, b, zeros({256}, like(a))); }, m, m),
                  error([](auto a, auto b) { return conv2d(a, b); }, x, w)};
  };
  CHECK(describe(device()) == has("TF32 off"));
  for (const double error : errors()) CHECK(error < 3e-6);
  set_tf32(true);
  CHECK(describe(device()) == has("TF32 on"));
  const Values rounded = errors();
  set_tf32(false);
  for (const double error : rounded) CHECK(error < 2e-3);
  CHECK(rounded[0] > 2e-5);  // the other two are free to choose a kernel without it
}

TEST_CASE("the same inputs give the same bits") {
  manual_seed(0);
  const Tensor x = variable(randn({16, 8, 12, 12}));
  const Tensor w = variable(randn({16, 8, 3, 3}));
  const auto gradients = [&] {
    const Gradients g = backward(sum(tanh(nn::standardize(conv2d(x, w, {2, 1}), {}))));
    return cat({flatten(g[x]), flatten(g[w])});
  };
  const Tensor first = gradients();
  for (int i = 0; i < 3; ++i) CHECK(gap(gradients(), first) == 0);
}

TEST_CASE("optimizer kernels handle vectorised elements and their tails") {
  for (const std::int64_t size : {3, 40'002}) {
    const auto stepped = [&](Device where) {
      manual_seed(0);
      const Tensor w = variable(weft::randn({size}).to(where));
      optim::AdamW adam({w}, {.lr = 0.1});
      optim::SGD sgd({w}, {.lr = 0.1, .momentum = 0.9});
      for (const std::int64_t offset : {0, 1, 0}) {
        const Tensor gradient = from_offset(weft::randn({size + 1}).to(where), offset, {size});
        adam.step(vjp(w, gradient));
        sgd.step(vjp(w, gradient));
      }
      return detach(w);
    };
    CHECK(gap(stepped(device()), stepped(Device::cpu())) < 1e-6);
  }
}

TEST_CASE("random tensors and augmented views match the CPU's") {
  const auto drawn = [](Device where) {
    manual_seed(3);
    return std::pair{weft::rand({9'001}, {DType::f32, where}),
                     weft::randn({9'001}, {DType::f64, where})};
  };
  CHECK(gap(drawn(device()).first, drawn(Device::cpu()).first) == 0);
  CHECK(gap(drawn(device()).second, drawn(Device::cpu()).second) < 1e-14);

  CHECK(values(randn({0, 3})).empty());

  const Tensor images = (256 * weft::rand({40, 5, 19, 23})).to(DType::u8);
  const datasets::Augmentation augmentation{
      .statistics = {{0.1, 0.2, 0.3, 0.4, 0.5}, {1, 2, 3, 4, 5}}};
  for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-13}, {DType::f32, 2e-5}}) {
    const Tensor expected = datasets::views_of(images, arange(40), augmentation,
                                               weft::tensor<std::int64_t>({7}), dtype, {.seed = 1});

    CHECK(gap(datasets::views_of(images.to(device()), arange(40), augmentation,
                                 tensor<std::int64_t>({7}), dtype, {.seed = 1}),
              expected) < tolerance);
  }
}

TEST_CASE("resized and colour-augmented views, and patch masks, match the CPU's") {
  const datasets::Augmentation augmentation{.crop_area = {0.1, 1},
                                            .statistics = {{0.3}, {2}},
                                            .size = {17, 18},
                                            .jitter = {.probability = 0.8},
                                            .grey_probability = 0.2,
                                            .blur = {.probability = 0.5, .size = 7},
                                            .solarize_probability = 0.5};
  for (const int channels : {1, 3}) {
    const Tensor images = (256 * weft::rand({9, channels, 29, 31})).to(DType::u8);
    const auto on = [&](Device where) {
      return datasets::views_of(images.to(where), arange(9), augmentation,
                                weft::tensor<std::int64_t>({7}), DType::f64,
                                {.seed = 1, .first_view = 2});
    };
    CHECK(gap(on(device()), on(Device::cpu())) < 1e-13);
  }
  CHECK(gap(datasets::shuffled_patches(arange(9), 49),
            datasets::shuffled_patches(weft::arange(9), 49)) == 0);
}

TEST_CASE("offsets beyond 2^31 elements are reached") {
  const Array huge = Array::empty({3, (1L << 30) + 16}, DType::u8, device());
  const Array edge = huge.slice(1, 0, 32);
  const Tensor numbers = reshape(arange(96), {3, 32}).to(DType::u8);
  copy_into(array_of(numbers), edge);
  CHECK(gap(constant(edge) + 1, numbers + 1) == 0);
  CHECK(values(index_select(constant(huge.reshape({huge.size()})), 0,
                            tensor<std::int64_t>({(1L << 31) + 33}))) == Values{65});
}

}  // namespace weft::test
