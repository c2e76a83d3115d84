// cuDNN chooses its kernels by the shapes, so these are those of real models.
#include "tests/support/support.h"

namespace weft::test {
namespace {

struct Layer {
  std::int64_t channels;
  std::int64_t filters;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t reduction;  ///< the image's side over that of the layer's input
};

/// ResNet-50's 23 distinct convolutions, and ViT-S/16's patch embedding.
std::vector<Layer> layers() {
  std::vector<Layer> all{{3, 64, 7, 2, 1}, {64, 64, 1, 1, 4}, {3, 384, 16, 16, 1}};
  for (std::int64_t width = 64, reduction = 4; width <= 512; width *= 2, reduction *= 2) {
    all.push_back({width, width, 3, 1, reduction});
    all.push_back({width, 4 * width, 1, 1, reduction});
    all.push_back({4 * width, width, 1, 1, reduction});
    if (width == 64) continue;
    all.push_back({2 * width, width, 1, 1, reduction / 2});
    all.push_back({width, width, 3, 2, reduction / 2});
    all.push_back({2 * width, 4 * width, 1, 2, reduction / 2});
  }
  return all;
}

/// The output and both gradients against im2col's in f64, compared on the GPU.
void check_layers(DType dtype, double tolerance) {
  const std::int64_t images = at_full_size() ? 64 : 1;
  const std::int64_t side = at_full_size() ? 224 : 32;
  const std::int64_t narrowing = at_full_size() ? 1 : 16;
  manual_seed(0);
  for (const Layer& layer : layers()) {
    const std::int64_t channels = std::max<std::int64_t>(layer.channels / narrowing, 3);
    const Tensor x =
        randn({images, channels, side / layer.reduction, side / layer.reduction}, {dtype});
    const Tensor w =
        randn({layer.filters / narrowing, channels, layer.kernel, layer.kernel}, {dtype});
    INFO(x.shape(), " with ", w.shape(), " at stride ", layer.stride);
    const ConvolutionOptions options{.stride = layer.stride,
                                     .padding = layer.kernel % 2 * (layer.kernel / 2)};
    Tensor seed;
    const auto results_in = [&](DType type) {
      const Tensor input = variable(x.to(type));
      const Tensor weight = variable(w.to(type));
      const Tensor y = conv2d(input, weight, options);
      if (!seed.defined()) seed = randn(y.shape(), {dtype});
      const Gradients gradients = vjp(y, seed.to(type));
      return NamedTensors{{"y", detach(y)}, {"dx", gradients[input]}, {"dw", gradients[weight]}};
    };
    const NamedTensors expected = results_in(DType::f64);
    for (const auto& result : results_in(dtype)) {
      CAPTURE(result.first);
      const Tensor& exact = expected.at(result.first);
      CHECK((max(abs(result.second.to(DType::f64) - exact)) / max(abs(exact))).item<double>() <
            tolerance);
    }
  }
}

}  // namespace

TEST_CASE("the convolutions of ResNet-50 and ViT-S are right in bf16") {
  if (has_bf16()) check_layers(DType::bf16, 0x1p-6);
}

// At full size, a weight's gradient is an f32 sum of up to 800,000 terms.
TEST_CASE("the convolutions of ResNet-50 and ViT-S are right in f32") {
  check_layers(DType::f32, 1e-4);
}

}  // namespace weft::test
