// The differentiable ops on images. They follow PyTorch's, and work on the last two dimensions.
#pragma once

#include <weft/autograd/tensor.h>

namespace weft {

struct ConvolutionOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  /// The channels and the filters split into this many groups, each a convolution of its own.
  std::int64_t groups = 1;
};

/// Cross-correlates `x` [images, channels, height, width] with `weight` [filters, channels /
/// groups, height, width]. In memory the result is channels-last, which only its speed shows.
WEFT_API Tensor conv2d(const Operand& x, const Tensor& weight, ConvolutionOptions options = {});

struct PoolOptions {
  /// 0 stands for the kernel's size.
  Size2d stride = 0;
  /// At most half the kernel.
  Size2d padding = 0;
  /// Keeps a last window that hangs over the edge.
  bool ceil_mode = false;
  /// Whether the padding counts as zeros in an average.
  bool count_include_pad = true;
};

/// The gradient goes to the first of equal maxima.
WEFT_API Tensor max_pool2d(const Operand& x, Size2d kernel, PoolOptions options = {});
WEFT_API Tensor avg_pool2d(const Operand& x, Size2d kernel, PoolOptions options = {});
/// The maximum in each cell of a grid of that `size`.
WEFT_API Tensor adaptive_max_pool2d(const Operand& x, Size2d size);
/// The mean in each cell of a grid of that `size`.
WEFT_API Tensor adaptive_avg_pool2d(const Operand& x, Size2d size);

/// How `resize` finds a value between pixels.
enum class Interpolation : std::uint8_t { nearest, bilinear, bicubic };

struct ResizeOptions {
  Interpolation mode = Interpolation::bilinear;
  /// Matches the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
  /// Widens the filter when shrinking, as Pillow does.
  bool antialias = false;
};

/// `torch.nn.functional.interpolate`.
WEFT_API Tensor resize(const Operand& x, Size2d size, ResizeOptions options = {});

}  // namespace weft
