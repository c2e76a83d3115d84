// Convolutions and pooling of sequences and volumes, by way of those of images.
#include "autograd/ops/rules.h"

namespace weft {
namespace {

/// Runs `body`, whose errors speak of images, and adds what the program called.
Tensor as_images(const char* op, const Tensor& x, const auto& body) {
  try {
    return body();
  } catch (Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    fail("{} of shape {}, computed as {}", op, x.shape(), error.what());
  }
}

/// `f` of the sequences as images of height 1.
Tensor as_one_row(const char* op, const Operand& x, const auto& f) {
  if (x.ndim() == 0) fail("{}: needs at least one dimension, got a scalar", op);
  return as_images(op, x, [&] {
    return squeeze({f(Operand(unsqueeze(x, -2), x.where())), x.where()}, -2);
  });
}

void check_convolution(const char* op, const Tensor& x, const Tensor& weight, int ndim) {
  if (x.ndim() == ndim && weight.ndim() == ndim) return;
  fail(
      "{}: needs an input [batch, channels, {}] and a weight with as many dimensions, got {} and "
      "{}",
      op, ndim == 3 ? "length" : "depth, height, width", x.shape(), weight.shape());
}

PoolOptions for_one_row(PoolOptionsOf<std::int64_t> options) {
  return {{0, options.stride}, {0, options.padding}, options.ceil_mode, options.count_include_pad};
}

Size2d in_plane(Size3d size) { return {size.height, size.width}; }

/// Pools each plane, and then along the depth. `pool` gets images, and a function that gives the
/// part of a `Size3d` that applies to them; the `rest` is for an axis that must stay as it is.
Tensor by_planes(const char* op, const Operand& x, const auto& pool) {
  if (x.ndim() < 3) fail("{}: needs at least three dimensions, got shape {}", op, x.shape());
  return as_images(op, x, [&] {
    const Operand planes(pool(x, [](Size3d size, std::int64_t) { return in_plane(size); }),
                         x.where());
    const Operand columns(flatten(planes, -2), x.where());
    const Operand pooled(
        pool(columns, [](Size3d size, std::int64_t rest) { return Size2d(size.depth, rest); }),
        x.where());
    Shape shape = planes.shape();
    shape[-3] = pooled.shape()[-2];
    return reshape(pooled, shape);
  });
}

Tensor pool3d(const char* op, decltype(&max_pool2d) pool, const Operand& x, Size3d kernel,
              PoolOptionsOf<Size3d> options) {
  return by_planes(op, x, [&](const Operand& images, const auto& part) {
    return pool(images, part(kernel, 1),
                {part(options.stride, 0), part(options.padding, 0), options.ceil_mode,
                 options.count_include_pad});
  });
}

Tensor adaptive_pool3d(const char* op, decltype(&adaptive_max_pool2d) pool, const Operand& x,
                       Size3d size) {
  return by_planes(op, x, [&](const Operand& images, const auto& part) {
    return pool(images, part(size, images.shape()[-1]));
  });
}

}  // namespace

Tensor conv1d(const Operand& x, const Tensor& weight, ConvolutionOptionsOf<std::int64_t> options) {
  check_convolution("conv1d", x, weight, 3);
  return as_one_row("conv1d", x, [&](const Operand& row) {
    return conv2d(
        row, unsqueeze({weight, x.where()}, 2),
        {{1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups});
  });
}

Tensor conv_transpose1d(const Operand& x, const Tensor& weight,
                        TransposedConvolutionOptions<std::int64_t> options) {
  check_convolution("conv_transpose1d", x, weight, 3);
  return as_one_row("conv_transpose1d", x, [&](const Operand& row) {
    return conv_transpose2d(row, unsqueeze({weight, x.where()}, 2),
                            {{1, options.stride},
                             {0, options.padding},
                             {0, options.output_padding},
                             {1, options.dilation},
                             options.groups});
  });
}

// Each plane of the result is an image, whose channels are those of all the planes that it reads.
Tensor conv3d(const Operand& x, const Tensor& weight, ConvolutionOptionsOf<Size3d> options) {
  check_convolution("conv3d", x, weight, 5);
  const Shape& from = x.shape();
  const Shape& kernel = weight.shape();
  const std::int64_t groups = options.groups;
  const std::int64_t padding = options.padding.depth;
  if (groups < 1 || from[1] % groups != 0 || from[1] / groups != kernel[1] || padding < 0) {
    fail(
        "conv3d: the weight must have the channels of one of the input's {} groups, and the "
        "padding must not be negative; got input {}, weight {} and padding {}",
        groups, from, kernel, padding);
  }
  const auto at = [&](const Tensor& y) { return Operand(y, x.where()); };
  const Tensor cast = autocast(Autocast::bf16, {static_cast<const Tensor*>(&x), 1}, x.where())[0];
  Tensor y = with_channels_last(at(cast));
  if (padding > 0)
    y = permute(at(pad(at(permute(at(y), channels_last(5))), 1, padding, padding)),
                {0, 4, 1, 2, 3});
  y = sliding_windows("conv3d", at(y),
                      {2, kernel[2], options.stride.depth, options.dilation.depth});
  const std::int64_t planes = y.shape()[2];
  y = reshape(at(y), {from[0], groups, kernel[1], planes, from[3], from[4], kernel[2]});
  y = reshape(at(permute(at(y), {0, 3, 4, 5, 1, 6, 2})),
              {from[0] * planes, from[3], from[4], from[1] * kernel[2]});
  const Tensor filters = reshape(at(permute(at(weight), {0, 3, 4, 2, 1})),
                                 {kernel[0], kernel[3], kernel[4], kernel[2] * kernel[1]});
  y = as_images("conv3d", x, [&] {
    return conv2d(
        at(permute(at(y), {0, 3, 1, 2})), permute(at(filters), {0, 3, 1, 2}),
        {in_plane(options.stride), in_plane(options.padding), in_plane(options.dilation), groups});
  });
  return transpose(at(reshape(at(y), {from[0], planes, kernel[0], y.shape()[2], y.shape()[3]})), 1,
                   2);
}

Tensor max_pool1d(const Operand& x, std::int64_t kernel, PoolOptionsOf<std::int64_t> options) {
  return as_one_row("max_pool1d", x, [&](const Operand& row) {
    return max_pool2d(row, {1, kernel}, for_one_row(options));
  });
}

Tensor adaptive_max_pool1d(const Operand& x, std::int64_t size) {
  return as_one_row("adaptive_max_pool1d", x, [&](const Operand& row) {
    return adaptive_max_pool2d(row, {1, size});
  });
}

Tensor max_pool3d(const Operand& x, Size3d kernel, PoolOptionsOf<Size3d> options) {
  return pool3d("max_pool3d", max_pool2d, x, kernel, options);
}

Tensor adaptive_max_pool3d(const Operand& x, Size3d size) {
  return adaptive_pool3d("adaptive_max_pool3d", adaptive_max_pool2d, x, size);
}

Tensor avg_pool1d(const Operand& x, std::int64_t kernel, PoolOptionsOf<std::int64_t> options) {
  return as_one_row("avg_pool1d", x, [&](const Operand& row) {
    return avg_pool2d(row, {1, kernel}, for_one_row(options));
  });
}

Tensor adaptive_avg_pool1d(const Operand& x, std::int64_t size) {
  return as_one_row("adaptive_avg_pool1d", x, [&](const Operand& row) {
    return adaptive_avg_pool2d(row, {1, size});
  });
}

Tensor avg_pool3d(const Operand& x, Size3d kernel, PoolOptionsOf<Size3d> options) {
  return pool3d("avg_pool3d", avg_pool2d, x, kernel, options);
}

Tensor adaptive_avg_pool3d(const Operand& x, Size3d size) {
  return adaptive_pool3d("adaptive_avg_pool3d", adaptive_avg_pool2d, x, size);
}

}  // namespace weft
