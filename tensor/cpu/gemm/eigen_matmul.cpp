#include <Eigen/Core>

#include "tensor/cpu/gemm/engines.h"

namespace weft::cpu::eigen {
namespace {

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

}  // namespace weft::cpu::eigen
