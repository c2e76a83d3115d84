// Fast products in f32, against the same in f64, which always go the plain way.
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The largest error, over the root mean square of the exact values.
double error_in(const Tensor& narrow, const Tensor& exact) {
  return (max(abs(narrow.to(DType::f64) - exact)) / sqrt(mean(square(exact)))).item<double>();
}

/// Small integers, so that every product and sum is exact in f32, in any order.
Tensor integers(const Shape& shape) { return floor(7 * rand(shape)) - 3; }

bool is_rounded_once(const Tensor& narrow, const Tensor& exact) {
  return narrow.dtype() == DType::bf16 &&
         max(abs(narrow.to(DType::f64) - exact.to(DType::f32).to(DType::bf16).to(DType::f64)))
                 .item<double>() == 0;
}

}  // namespace

TEST_CASE("3 x 3 Winograd convolutions have an error under 1e-5, at odd sizes too" * cpu_only()) {
  // Images, channels, height, width and filters.
  for (const Shape& size : {Shape{3, 32, 13, 15, 48}, Shape{33, 128, 4, 4, 80},
                            Shape{1, 64, 31, 32, 32}, Shape{4, 96, 12, 11, 160}}) {
    INFO(size);
    const Tensor x = randn({size[0], size[1], size[2], size[3]});
    const Tensor w = randn({size[4], size[1], 3, 3});
    const Tensor g = randn({size[0], size[4], size[2], size[3]});
    const auto results = [&](DType dtype) {
      const Tensor images = variable(x.to(dtype));
      const Tensor filters = variable(w.to(dtype));
      const Tensor y = conv2d(images, filters, {.padding = 1});
      const Gradients gradients = vjp(y, g.to(dtype));
      return std::vector{y, gradients[images], gradients[filters]};
    };
    const std::vector<Tensor> narrow = results(DType::f32);
    const std::vector<Tensor> exact = results(DType::f64);
    for (std::size_t part = 0; part < exact.size(); ++part)
      CHECK(error_in(narrow[part], exact[part]) < 1e-5);
  }
}

TEST_CASE("matmuls of ragged sizes are right in every layout, in batches and with a bias" *
          cpu_only()) {
  const auto matrices = [](std::int64_t batch, std::int64_t rows, std::int64_t columns,
                           bool turned) {
    return turned ? transpose(randn({batch, columns, rows}), 1, 2) : randn({batch, rows, columns});
  };
  // The batch, rows, depth and columns.
  for (const Shape& size :
       {Shape{9, 65, 64, 65}, Shape{1, 1201, 259, 17}, Shape{1, 25, 300, 531}, Shape{3, 53, 1, 47},
        Shape{1, 100, 1100, 5}, Shape{1, 1030, 530, 400}}) {
    for (int layout = 0; layout < 4; ++layout) {
      INFO(size, " ", layout);
      const Tensor a = matrices(size[0], size[1], size[2], layout % 2 == 1);
      const Tensor b = matrices(size[0], size[2], size[3], layout / 2 == 1);
      CHECK(error_in(matmul(a, b), matmul(a.to(DType::f64), b.to(DType::f64))) < 1e-5);
      const Tensor weight = transpose(select(b, 0, 0), 0, 1);
      const Tensor bias = randn({size[3]});
      CHECK(error_in(linear(a, weight, bias),
                     linear(a.to(DType::f64), weight.to(DType::f64), bias.to(DType::f64))) < 1e-5);
    }
  }
}

TEST_CASE("bf16 matmuls sum in f32 and round once, at odd sizes, offsets and layouts" *
          cpu_only()) {
  // The batch, rows, depth and columns.
  for (const Shape& size : {Shape{3, 65, 64, 65}, Shape{1, 301, 259, 18}, Shape{1, 26, 300, 531},
                            Shape{2, 53, 2, 47}, Shape{1, 14, 8200, 5}}) {
    for (int layout = 0; layout < 8; ++layout) {
      INFO(size, " ", layout);
      const auto matrices = [&](std::int64_t rows, std::int64_t columns, bool turned) {
        if (turned) std::swap(rows, columns);
        const std::int64_t offset = layout / 4;
        const Tensor wider = integers({size[0], rows, columns + 2 * offset}).to(DType::bf16);
        const Tensor x = slice(wider, 2, offset, offset + columns);
        return turned ? transpose(x, 1, 2) : x;
      };
      const Tensor a = matrices(size[1], size[2], layout % 2 == 1);
      const Tensor b = matrices(size[2], size[3], layout / 2 % 2 == 1);
      CHECK(is_rounded_once(matmul(a, b), matmul(a.to(DType::f64), b.to(DType::f64))));
    }
  }
}

TEST_CASE("bf16 convolutions and their gradients sum in f32 and round once" * cpu_only()) {
  // Images, channels, side, filters, the kernel's side and the stride.
  for (const Shape& size :
       {Shape{3, 3, 19, 32, 7, 2}, Shape{5, 34, 9, 70, 3, 1}, Shape{2, 17, 8, 19, 3, 2},
        Shape{7, 96, 7, 16, 1, 1}, Shape{2, 64, 13, 130, 1, 2}}) {
    INFO(size);
    const Tensor x = integers({size[0], size[1], size[2], size[2]});
    const Tensor w = integers({size[3], size[1], size[4], size[4]});
    const ConvolutionOptions options{.stride = size[5], .padding = size[4] / 2};
    const Tensor g = integers(conv2d(x, w, options).shape());
    const auto results = [&](DType dtype) {
      const Tensor images = variable(x.to(dtype));
      const Tensor filters = variable(w.to(dtype));
      const Tensor y = conv2d(images, filters, options);
      const Gradients gradients = vjp(y, g.to(dtype));
      return std::vector{y, gradients[images], gradients[filters]};
    };
    const std::vector<Tensor> narrow = results(DType::bf16);
    const std::vector<Tensor> exact = results(DType::f64);
    for (std::size_t part = 0; part < exact.size(); ++part)
      CHECK(is_rounded_once(narrow[part], exact[part]));
  }
}

TEST_CASE("a linear layer's inference has training's bits, and follows its weight" * cpu_only()) {
  const Tensor x = randn({40, 70});
  const Tensor weight = variable(randn({33, 70}));
  const Tensor bias = variable(randn({33}));
  for (const bool mixed : {false, false, true, true, false}) {
    INFO(mixed);
    std::optional<MixedPrecision> autocast;
    if (mixed) autocast.emplace();
    for (int turn = 0; turn < 2; ++turn) {
      if (turn == 1) assign(weight, randn({33, 70}));
      const Tensor expected = detach(linear(x, weight, bias)).to(DType::f64);
      const NoGrad inference;
      CHECK(max(abs(linear(x, weight, bias).to(DType::f64) - expected)).item<double>() == 0);
    }
  }
}

}  // namespace weft::test
