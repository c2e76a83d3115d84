// Matmuls through Eigen, and convolution by im2col: copy the patch under each output pixel into a
// row, and multiply.
#include <Eigen/Core>

#include "tensor/cpu/gemm/engines.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu::eigen {
namespace {

using Part = Convolution::Part;

template <int Order, class T>
auto mapped(const Matrix<T>& m) {
  using Plain = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>;
  const Eigen::OuterStride<> stride(Order == Eigen::RowMajor ? m.row_step : m.column_step);
  return Eigen::Map<Plain, Eigen::Unaligned, Eigen::OuterStride<>>(m.data, m.rows, m.columns,
                                                                   stride);
}

template <class T>
void with_map(const Matrix<T>& m, const auto& body) {
  m.is_row_major() ? body(mapped<Eigen::RowMajor>(m)) : body(mapped<Eigen::ColMajor>(m));
}

template <class T>
void multiply_on_this_thread(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out,
                             bool add) {
  auto result = mapped<Eigen::RowMajor>(out);
  if (!add) result.setZero();
  with_map(a, [&](const auto& left) {
    with_map(b, [&](const auto& right) { result.noalias() += left * right; });
  });
}

/// Calls `body(index in the patches, index in the images)` for each tap's run of channels. The
/// second is -1 in the padding.
void for_each_tap(const Geometry& g, Index images, const auto& body) {
  Index index = 0;
  for (Index row = 0; row < images * g.output_pixels(); ++row) {
    const Index image = row / g.output_pixels();
    const Index y = row / g.x.output % g.y.output;
    const Index x = row % g.x.output;
    for (Index tap_y = 0; tap_y < g.y.kernel; ++tap_y) {
      for (Index tap_x = 0; tap_x < g.x.kernel; ++tap_x, index += g.channels) {
        const Index source_y = g.y.source(y, tap_y);
        const Index source_x = g.x.source(x, tap_x);
        const Index pixel = (image * g.y.input + source_y) * g.x.input + source_x;
        body(index, source_y < 0 || source_x < 0 ? -1 : pixel * g.channels);
      }
    }
  }
}

/// Computes `unknown` for `count` images from `first` on. A weight gradient is added to `weight`.
template <class T>
void convolve_images(const Convolution& c, Part unknown, Index first, Index count, T* weight,
                     T* scratch) {
  const Geometry g(c);
  const Index rows = count * g.output_pixels();
  T* input = c.input.data<T>() + first * g.input_pixels() * g.channels;
  T* output = c.output.data<T>() + first * g.output_pixels() * g.filters;
  const auto patches = Matrix<T>::row_major(scratch, rows, g.taps() * g.channels);
  const auto filters = Matrix<T>::row_major(weight, g.filters, patches.columns);
  const auto outputs = Matrix<T>::row_major(output, rows, g.filters);

  if (unknown == Part::input) {
    multiply(outputs, filters, patches);
    std::fill_n(input, count * g.input_pixels() * g.channels, T{0});
    for_each_tap(g, count, [&](Index index, Index source) {
      for (Index i = 0; source >= 0 && i < g.channels; ++i) input[source + i] += scratch[index + i];
    });
    return;
  }
  for_each_tap(g, count, [&](Index index, Index source) {
    for (Index i = 0; i < g.channels; ++i) scratch[index + i] = source < 0 ? 0 : input[source + i];
  });
  if (unknown == Part::output) {
    multiply(patches, filters.transposed(), outputs);
  } else {
    multiply(outputs.transposed(), patches, filters, /*add=*/true);
  }
}

}  // namespace

std::string version() {
#ifdef EIGEN_VERSION_STRING
  return EIGEN_VERSION_STRING;
#else
  return std::to_string(EIGEN_WORLD_VERSION) + "." + std::to_string(EIGEN_MAJOR_VERSION) + "." +
         std::to_string(EIGEN_MINOR_VERSION);
#endif
}

template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, bool add) {
  const Index work = a.columns * std::min(out.rows, out.columns) / multiplications_per_element;
  parallel_ranges(std::max(out.rows, out.columns), work, [&](Index begin, Index end) {
    if (out.rows >= out.columns)
      return multiply_on_this_thread(a.row_range(begin, end), b, out.row_range(begin, end), add);
    multiply_on_this_thread(a, b.column_range(begin, end), out.column_range(begin, end), add);
  });
}

template void multiply(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, bool);
template void multiply(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&, bool);

void convolve(const Convolution& convolution, Part unknown) {
  const Geometry g(convolution);
  const DType dtype = convolution.input.dtype();
  const Index parts =
      std::min<Index>(g.images, threads_for(g.multiplications() / multiplications_per_element));
  constexpr Index rows_at_a_time = 256;  // enough for a fast matmul, few enough for the cache
  const Index group = divide_up(rows_at_a_time, g.output_pixels());
  const Array scratch =
      Array::empty({parts, group, g.output_pixels(), g.taps(), g.channels}, dtype, Device::cpu());
  const bool for_weight = unknown == Part::weight;
  const Array partials =
      Array::full({1, for_weight ? parts : 0, convolution.weight.size()}, 0, dtype, Device::cpu());

  with_floating_type(dtype, [&]<class T>(T) {
    parallel_tasks(parts, g.multiplications(), [&](Index part) {
      T* weight =
          for_weight ? partials.slice(1, part, part + 1).data<T>() : convolution.weight.data<T>();
      const Index end = g.images * (part + 1) / parts;
      for (Index first = g.images * part / parts; first < end; first += group) {
        convolve_images(convolution, unknown, first, std::min(group, end - first), weight,
                        scratch.slice(0, part, part + 1).data<T>());
      }
    });
  });
  if (for_weight) sum_weight_gradients(partials, convolution.weight);
}

}  // namespace weft::cpu::eigen
