// Matrix products and convolutions, and the three engines that compute them.
#pragma once

#include <string>

#include "tensor/backend.h"
#include "tensor/cpu/parallel.h"

namespace weft::cpu {

/// A matrix in memory. One of its two steps is 1.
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

/// A convolution's sizes along one axis of the image.
struct Axis {
  Index input;
  Index kernel;
  Index output;
  Index stride;
  Index padding;

  /// The input pixel under a tap of the kernel, or -1 in the padding.
  Index source(Index pixel, Index tap) const {
    const Index at = pixel * stride + tap - padding;
    return at >= 0 && at < input ? at : -1;
  }
};

struct Geometry {
  explicit Geometry(const Convolution& c)
      : images(c.input.shape()[0]),
        channels(c.input.shape()[1]),
        filters(c.weight.shape()[0]),
        y{c.input.shape()[2], c.weight.shape()[2], c.output.shape()[2], c.stride.height,
          c.padding.height},
        x{c.input.shape()[3], c.weight.shape()[3], c.output.shape()[3], c.stride.width,
          c.padding.width} {}

  Index taps() const { return y.kernel * x.kernel; }
  Index input_pixels() const { return y.input * x.input; }
  Index output_pixels() const { return y.output * x.output; }
  Index multiplications() const { return images * output_pixels() * filters * taps() * channels; }

  Index images;
  Index channels;
  Index filters;
  Axis y;
  Axis x;
};

/// Multiplications that take as long as one element of a simple loop, for `threads_for`.
constexpr Index multiplications_per_element = 16;

/// Adds the threads' gradients [1, threads, size] up, in order, into the channels-last `weight`.
inline void sum_weight_gradients(const Array& partials, const Array& weight) {
  const Array flat = weight.permute(channels_last(4)).reshape({1, weight.size()});
  backend(Device::cpu()).reduce(formulas::Sum{}, partials, flat);
}

// Each `multiply` sets the row-major `out` to a · b.

/// Takes every size, in f32 and f64. It is the fallback, and the twin of the other two.
namespace eigen {
std::string version();
template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, bool add = false);
void convolve(const Convolution& convolution, Convolution::Part unknown);
}  // namespace eigen

// These two take f32, and return false for a problem that they are not good at.

namespace onednn {
std::string version();
bool multiply(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out);
bool convolve(const Convolution& convolution, Convolution::Part unknown);
}  // namespace onednn

namespace tiles {
bool multiply(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out);
bool convolve(const Convolution& convolution, Convolution::Part unknown);
}  // namespace tiles

}  // namespace weft::cpu
