// Batches of matmuls, as implicit GEMMs.
#include "tensor/cpu/gemm/implicit.h"

namespace weft::cpu::gemm {

bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out) {
  const Index batch = out.shape()[0];
  const Index rows = out.shape()[1];
  const Index columns = out.shape()[2];
  const Index depth = a.shape()[2];
  if (columns < 4 || rows < 2 * tile_rows) return false;
  const bool is_transposed = matrix_of<float>(a, 0).column_step != 1;
  if (is_transposed && bias.defined()) return multiply(a.contiguous(), b, bias, out);
  if (is_transposed && matrix_of<float>(b, 0).column_step != 1)
    return multiply(a, b.contiguous(), bias, out);

  // NOLINTNEXTLINE(readability-non-const-parameter)
  const auto multiply_item = [&](Index item, float* memory) {
    const Matrix<float> left = matrix_of<float>(a, item);
    const Matrix<float> right = matrix_of<float>(b, item);
    const Matrix<float> result = matrix_of<float>(out, item);
    if (is_transposed) {
      // NOLINTNEXTLINE(readability-suspicious-call-argument)
      const RowGroup group = RowGroup::of_matrix(depth, rows, left.column_step, right.row_step);
      return multiply_transposed(left.data, {&group, 1}, right.data, result);
    }
    const Panels panels{memory, depth, columns};
    panels.pack_in_parallel(right);
    const RowGroup group = RowGroup::of_matrix(rows, depth, left.row_step, columns);
    multiply(left.data, {&group, 1}, panels, {result.data, bias.data<float>()});
  };

  // Threads take whole items if there are enough, and otherwise share each.
  const Index work = out.size() * depth / multiplications_per_element;
  const Index size = is_transposed ? 0 : Panels::size(depth, columns);
  if (batch % threads_for(work) == 0 || batch > 4 * threads_for(work) ||
      threads_for(work / batch) == 1) {
    tasks_with_scratch(batch, work, size, multiply_item);
  } else {
    const Array memory = scratch({size});
    for (Index item = 0; item < batch; ++item) multiply_item(item, memory.data<float>());
  }
  return true;
}

}  // namespace weft::cpu::gemm
