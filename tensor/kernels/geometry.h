// The sizes of matmuls and convolutions, for every backend.
#pragma once

#include "tensor/backend.h"

namespace weft {

/// A matrix in memory. One of its two steps (strides) is 1.
template <class T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index row_step;
  Index column_step;

  static Matrix row_major(T* data, Index rows, Index columns) {
    return {data, rows, columns, columns, 1};
  }

  bool is_row_major() const { return column_step == 1 && row_step >= columns; }
  T* at(Index row, Index column) const { return data + row * row_step + column * column_step; }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }
  Matrix row_range(Index begin, Index end) const {
    return {at(begin, 0), end - begin, columns, row_step, column_step};
  }
  Matrix column_range(Index begin, Index end) const {
    return transposed().row_range(begin, end).transposed();
  }
};

/// Matrix `index` of [batch, rows, columns].
template <class T>
Matrix<T> matrix_of(const Array& batch, Index index) {
  Matrix<T> m{batch.data<T>() + index * batch.strides()[0], batch.shape()[1], batch.shape()[2],
              batch.strides()[1], batch.strides()[2]};
  // A dimension of size 1 can carry any stride, and a BLAS checks it all the same.
  if (m.columns == 1) return {m.data, m.rows, 1, m.rows == 1 ? 1 : m.row_step, 1};
  if (m.rows == 1) m.row_step = m.column_step == 1 ? m.columns : 1;
  return m;
}

/// A convolution's sizes along one axis of the image.
struct Axis {
  Index input;
  Index kernel;
  Index output;
  Index stride;
  Index padding;
  Index dilation;

  /// The input pixel under a tap of the kernel, or -1 in the padding.
  WEFT_PORTABLE Index source(Index pixel, Index tap) const {
    const Index at = pixel * stride + tap * dilation - padding;
    return at >= 0 && at < input ? at : -1;
  }
};

struct Geometry {
  explicit Geometry(const Convolution& c)
      : images(c.input.shape()[0]),
        channels(c.input.shape()[1]),
        filters(c.weight.shape()[0]),
        y{c.input.shape()[2], c.weight.shape()[2], c.output.shape()[2],
          c.stride.height,    c.padding.height,    c.dilation.height},
        x{c.input.shape()[3], c.weight.shape()[3], c.output.shape()[3],
          c.stride.width,     c.padding.width,     c.dilation.width} {}

  WEFT_PORTABLE Index taps() const { return y.kernel * x.kernel; }
  WEFT_PORTABLE Index input_pixels() const { return y.input * x.input; }
  WEFT_PORTABLE Index output_pixels() const { return y.output * x.output; }
  /// All that a library's plan depends on, except for the groups.
  std::array<Index, 13> key() const {
    return {images,     channels, filters,  y.input,  y.kernel,  y.stride,  y.padding,
            y.dilation, x.input,  x.kernel, x.stride, x.padding, x.dilation};
  }
  Index multiplications() const { return images * output_pixels() * filters * taps() * channels; }

  Index images;
  Index channels;
  Index filters;
  Axis y;
  Axis x;
};

/// For an engine without bf16: has the backend compute the convolution in f32.
inline void convolve_widened(const Convolution& narrow, Convolution::Part unknown) {
  Convolution wide = narrow;
  const std::array parts{&wide.input, &wide.weight, &wide.output};
  Array* const result = parts[static_cast<int>(unknown)];
  const Array target = *result;
  for (Array* part : parts) {
    *part = part == result
                ? Array::empty(part->shape(), channels_last(4), DType::f32, part->device())
                : part->to(DType::f32);
  }
  backend(target.device()).convolve(wide, unknown);
  backend(target.device()).copy(*result, target);
}

/// For an engine without groups: has the backend compute each group as a separate convolution.
inline void convolve_by_groups(const Convolution& whole, Convolution::Part unknown) {
  using Part = Convolution::Part;
  Backend& device = backend(whole.input.device());
  for (Index group = 0; group < whole.groups; ++group) {
    Array target;
    Array result;
    const auto share = [&](Part part, const Array& x, int dim) {
      const Index size = x.shape()[dim] / whole.groups;
      const Array view = x.slice(dim, group * size, (group + 1) * size);
      if (part != unknown) return view.laid_out(channels_last(4));
      target = view;
      return result = Array::empty(view.shape(), channels_last(4), x.dtype(), x.device());
    };
    device.convolve(
        {share(Part::input, whole.input, 1), share(Part::weight, whole.weight, 0),
         share(Part::output, whole.output, 1), whole.stride, whole.padding, whole.dilation},
        unknown);
    device.copy(result, target);
  }
}

}  // namespace weft
