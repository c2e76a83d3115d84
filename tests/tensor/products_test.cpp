// Fast products in f32, against the same in f64, which always go the plain way.
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The largest error, over the root mean square of the exact values.
double error_in(const Tensor& narrow, const Tensor& exact) {
  return (max(abs(narrow.to(DType::f64) - exact)) / sqrt(mean(square(exact)))).item<double>();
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

}  // namespace weft::test
