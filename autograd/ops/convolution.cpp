// With x the input, w the weight and g a gradient at the output, T = sum(g · conv(x, w)) is linear
// in each of the three. The output and both gradients are T's derivatives by g, x and w, so one op
// with one rule serves all three, to any order.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

using Part = Convolution::Part;
using Parts = std::vector<Tensor>;  // input, weight, output

Array compute(Part unknown, const Shape& shape, const Parts& parts, ConvolutionOptions options) {
  const Tensor& known = parts[unknown == Part::input ? 1 : 0];
  Array out = Array::empty(shape, channels_last(4), known.dtype(), known.device());
  const auto array = [&](Part part) {
    return part == unknown ? out
                           : array_of(parts[static_cast<int>(part)]).laid_out(channels_last(4));
  };
  const Convolution convolution{array(Part::input), array(Part::weight), array(Part::output),
                                options.stride, options.padding};
  if (convolution.input.size() == 0 || convolution.output.size() == 0) {
    backend(out.device()).fill(0, out);
  } else {
    backend(out.device()).convolve(convolution, unknown);
  }
  return out;
}

// Solves for the part that `parts` leaves undefined.
// The gradient of a known part = solve for it, with g in the place of the unknown one
Tensor solve(Part unknown, const Shape& shape, const Parts& parts, ConvolutionOptions options,
             Source where) {
  return record("conv2d", where, compute(unknown, shape, parts, options), parts, Save::factors,
                [=](const Pullback& p) {
                  const auto share = [&](Part part) {
                    Parts others{p.input(0), p.input(1), p.input(2)};
                    others[static_cast<int>(unknown)] = p.gradient();
                    others[static_cast<int>(part)] = {};
                    return solve(part, p.shape(static_cast<int>(part)), others, options, where);
                  };
                  return p.each([&] { return share(Part::input); },
                                [&] { return share(Part::weight); },
                                [&] { return share(Part::output); });
                });
}

/// [size, cells]: column i averages the places that cell i overlaps.
Tensor averaging_matrix(std::int64_t size, std::int64_t cells, const Tensor& like) {
  std::vector<double> weights(Shape{size, cells}.elements());
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    const std::int64_t begin = cell * size / cells;
    const std::int64_t end = ((cell + 1) * size + cells - 1) / cells;
    for (std::int64_t i = begin; i < end; ++i)
      weights[i * cells + cell] = 1 / static_cast<double>(end - begin);
  }
  return tensor(weights, {size, cells}).to(like.dtype()).to(like.device());
}

}  // namespace

Tensor conv2d(const Operand& x, const Tensor& weight, ConvolutionOptions options) {
  check_alike("conv2d", array_of(x), array_of(weight));
  check_floating("conv2d", array_of(x));
  if (x.ndim() != 4 || weight.ndim() != 4 || x.shape()[1] != weight.shape()[1]) {
    fail(
        "conv2d: needs an input [images, channels, height, width] and a weight [filters, the same "
        "channels, height, width], got {} and {}",
        x.shape(), weight.shape());
  }
  const auto output_size = [&](int dim, std::int64_t stride, std::int64_t padding) {
    constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
    if (stride < 1 || padding < 0 || stride > limit || padding > limit) {
      fail(
          "conv2d: the stride must be positive and the padding not negative, each below 2^31, got "
          "{} and {}",
          stride, padding);
    }
    const std::int64_t room = x.shape()[dim] + 2 * padding - weight.shape()[dim];
    if (room < 0 || weight.shape()[dim] == 0) {
      fail(
          "conv2d: the kernel must fit in the padded image, got weight {} for input {} with "
          "padding {}",
          weight.shape(), x.shape(), padding);
    }
    return room / stride + 1;
  };
  const Shape shape{x.shape()[0], weight.shape()[0],
                    output_size(2, options.stride.height, options.padding.height),
                    output_size(3, options.stride.width, options.padding.width)};
  return solve(Part::output, shape, {x, weight, Tensor()}, options, x.where());
}

Tensor adaptive_avg_pool2d(const Operand& x, Size2d size) {
  check_floating("adaptive_avg_pool2d", array_of(x));
  if (x.ndim() < 2 || x.shape()[-2] == 0 || x.shape()[-1] == 0 || size.height < 1 ||
      size.width < 1) {
    fail(
        "adaptive_avg_pool2d: needs images and a grid that are not empty, got shape {} and {} by "
        "{}",
        x.shape(), size.height, size.width);
  }
  const auto pool_last = [](const Operand& planes, std::int64_t cells) {
    return transpose(matmul(planes, averaging_matrix(planes.shape()[-1], cells, planes)), -1, -2);
  };
  return pool_last(pool_last(x, size.width), size.height);
}

}  // namespace weft
