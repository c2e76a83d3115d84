// Batches of matmuls, as implicit GEMMs.
#include "tensor/compute.h"
#include "tensor/cpu/gemm/implicit.h"

namespace weft::cpu::gemm {
namespace {

bool fills_tiles(Index rows, Index columns) { return rows >= 2 * tile_rows && columns >= 4; }

/// In f32, and for an output in bf16 padded to whole vectors.
Array bias_for_tiles(const Array& bias) {
  if (!bias.defined() || bias.dtype() == DType::f32) return bias;
  Array padded = Array::full({bias.size() + lanes}, 0, DType::f32, Device::cpu());
  copy_into(bias, padded.slice(0, 0, bias.size()));
  return padded;
}

}  // namespace

bool has_bf16() { return has_pairs && __builtin_cpu_supports("avx512bf16"); }

bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out) {
  const Index batch = out.shape()[0];
  const Index rows = out.shape()[1];
  const Index columns = out.shape()[2];
  const Index depth = a.shape()[2];
  if (!fills_tiles(rows, columns)) return false;
  const Matrix<float> left = matrix_of<float>(a, 0);  // only for the steps
  const Matrix<float> right = matrix_of<float>(b, 0);
  const bool is_transposed = left.column_step != 1;
  if (is_transposed && bias.defined()) return multiply(a.contiguous(), b, bias, out);
  if (is_transposed && right.column_step != 1) return multiply(a, b.contiguous(), bias, out);
  const bool narrows = out.dtype() == DType::bf16;
  const Index words = Elements::of(a).words(depth);
  if (narrows && (is_transposed || words > most_narrowed_depth)) {
    const Array wide = scratch(out.shape());
    multiply(a, b, bias, wide);
    copy_into(wide, out);
    return true;
  }
  if (a.dtype() == DType::bf16 && !is_transposed &&
      !(pairs_up(a, 2) && (right.column_step == 1 || pairs_up(b, 1))))
    return multiply(a.contiguous().to(DType::f32), b.contiguous().to(DType::f32), bias, out);
  const Array wide_bias = bias_for_tiles(bias);

  // NOLINTNEXTLINE(readability-non-const-parameter)
  const auto multiply_item = [&](Index item, float* memory) {
    const auto item_of = [&](const Array& x) { return Elements::of(x) + item * x.strides()[0]; };
    if (is_transposed) {
      // NOLINTNEXTLINE(readability-suspicious-call-argument)
      const RowGroup group = RowGroup::of_matrix(depth, rows, left.column_step, right.row_step);
      return multiply_transposed(item_of(a), {&group, 1}, item_of(b), matrix_of<float>(out, item));
    }
    const Panels panels{memory, words, columns};
    panels.pack_in_parallel(b.slice(0, item, item + 1));
    const RowGroup group = RowGroup::of_matrix(rows, depth, left.row_step, columns);
    multiply(item_of(a), {&group, 1}, panels, {item_of(out), wide_bias.data<float>()});
  };

  // Threads take whole items if there are enough, and otherwise share each.
  const Index work = out.size() * depth / multiplications_per_element;
  const Index size = is_transposed ? 0 : Panels::size(words, columns);
  if (batch % threads_for(work) == 0 || batch > 4 * threads_for(work) ||
      threads_for(work / batch) == 1) {
    tasks_with_scratch(batch, work, size, multiply_item);
  } else {
    const Array memory = scratch({size});
    for (Index item = 0; item < batch; ++item) multiply_item(item, memory.data<float>());
  }
  return true;
}

bool linear(const Array& x, const Array& weight, const Array& bias, const Array& out) {
  const Index rows = x.shape()[0];
  const Index depth = x.shape()[1];
  const Index columns = weight.shape()[0];
  const Index words = Elements::of(x).words(depth);
  const bool in_pairs = x.dtype() == DType::bf16;
  if (!fills_tiles(rows, columns) || x.strides()[1] != 1 ||
      (in_pairs && !(pairs_up(x, 1) && pairs_up(weight, 1) && words <= most_narrowed_depth)))
    return false;
  const Array packed = weight.packed(in_pairs ? as_pairs : as_panels, [&] {
    Array memory = scratch({Panels::size(words, columns)});
    Panels{memory.data<float>(), words, columns}.pack_in_parallel(
        weight.contiguous().to(x.dtype()).reshape({1, columns, depth}).transpose(1, 2));
    return memory;
  });
  const Array wide_bias = bias.defined() ? bias_for_tiles(bias.contiguous().to(x.dtype())) : bias;
  const RowGroup group = RowGroup::of_matrix(rows, depth, x.strides()[0], columns);
  multiply(Elements::of(x), {&group, 1}, {packed.data<float>(), words, columns},
           {Elements::of(out), wide_bias.data<float>()});
  return true;
}

}  // namespace weft::cpu::gemm
