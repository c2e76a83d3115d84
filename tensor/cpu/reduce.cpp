#include <array>

#include "tensor/compute.h"
#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/simd.h"
#include "tensor/kernels/dispatch.h"
#include "tensor/kernels/unary.h"

namespace weft::cpu {
namespace {

constexpr Index strip = 64;       // the columns that one task reduces
constexpr Index chunk = 1 << 15;  // the elements that one task reads, whatever the thread count

/// Reduces `size` adjacent elements, in independent lanes so that the loop vectorises.
template <class Formula, class Wide, class T>
Wide reduce_row(const T* x, Index size) {
  constexpr Index width = 16;
  const typename Formula::Combine combine;
  Wide total = Formula::template start<Wide>;
  Index i = 0;
  if (size >= width) {
    std::array<Wide, width> lanes;
    lanes.fill(total);
    for (; i + width <= size; i += width) {
      __builtin_prefetch(x + i + 1024);  // the CPU's own prefetcher stops at the end of a page
#pragma omp simd
      for (Index j = 0; j < width; ++j) lanes[j] = combine(lanes[j], Formula::term(Wide(x[i + j])));
    }
    for (const Wide lane : lanes) total = combine(total, lane);
  }
  for (; i < size; ++i) total = combine(total, Formula::term(Wide(x[i])));
  return total;
}

/// Reduces `rows` rows, `step` apart, into `columns` totals.
template <class Formula, class Wide, class T>
void reduce_columns(const T* x, Index rows, Index step, Index columns, Wide* __restrict totals) {
  const typename Formula::Combine combine;
  std::fill_n(totals, columns, Formula::template start<Wide>);
  for (Index row = 0; row < rows; ++row, x += step) {
    for (Index j = 0; j < columns; ++j) totals[j] = combine(totals[j], Formula::term(Wide(x[j])));
  }
}

template <class Formula, class T>
void reduce_as(const Array& x, const Array& out) {
  using Wide = formulas::Wide<T>;
  const Index outer = x.shape()[0];
  const Index size = x.shape()[1];
  const Index inner = x.shape()[2];
  const Index rows_per_chunk = chunk / std::min(inner, strip);
  const Index chunks = divide_up(size, rows_per_chunk);
  const Index strips = divide_up(inner, strip);

  const Array scratch = Array::empty({chunks, out.size()}, dtype_of<Wide>, Device::cpu());
  Wide* partials = scratch.data<Wide>();
  parallel_ranges(
      outer * chunks * strips, x.size() / std::max<Index>(outer * chunks * strips, 1),
      [&](Index begin, Index end) {
        for (Index task = begin; task < end; ++task) {
          const Index column = task % strips * strip;
          const Index part = task / strips % chunks;
          const Index block = task / strips / chunks;
          const Index rows = std::min(rows_per_chunk, size - part * rows_per_chunk);
          const T* from = x.data<T>() + (block * size + part * rows_per_chunk) * inner + column;
          Wide* to = partials + part * out.size() + block * inner + column;
          if (inner == 1) {
            *to = reduce_row<Formula, Wide>(from, rows);
          } else {
            reduce_columns<Formula>(from, rows, inner, std::min(strip, inner - column), to);
          }
        }
      });

  parallel_ranges(out.size(), chunks + 1, [&](Index begin, Index end) {
    const typename Formula::Combine combine;
    for (Index i = begin; i < end; ++i) {
      Wide total = Formula::template start<Wide>;
      for (Index part = 0; part < chunks; ++part) {
        total = combine(total, partials[part * out.size() + i]);
      }
      if (out.dtype() == dtype_of<Wide>) {
        out.data<Wide>()[i] = total;
      } else {
        out.data<T>()[i] = static_cast<T>(total);
      }
    }
  });
}

/// A row at a time, so that it is read from memory only once.
template <class T>
void softmax_of_rows(const Array& input, const Array& out) {
  const Index size = input.shape()[1];
  parallel_ranges(input.shape()[0], 4 * size, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const T* x = input.data<T>() + row * size;
      T* y = out.data<T>() + row * size;
      const T largest = reduce_row<formulas::Max, T>(x, size);
      map_simd([=](const Simd<T>& lanes) { return exp(lanes + -largest); }, x, 1, y, size);
      const auto total = static_cast<T>(reduce_row<formulas::Sum, formulas::Wide<T>>(y, size));
      for (Index i = 0; i < size; ++i) y[i] /= total;
    }
  });
}

}  // namespace

void CpuBackend::reduce(const formulas::Reduction& formula, const Array& x, const Array& out) {
  if (out.size() == 0) return;
  with_reduction(formula, x.dtype(), [&]<class F, class T>(F, T) { reduce_as<F, T>(x, out); });
}

void CpuBackend::softmax(const Array& x, bool logarithm, const Array& out) {
  if (x.dtype() == DType::bf16) {
    const Array wide = widened(x);
    softmax(wide, logarithm, wide);
    return copy(wide, out);
  }
  if (x.shape()[2] == 1 && !logarithm)
    return with_floating_type(x.dtype(), [&]<class T>(T) { softmax_of_rows<T>(x, out); });
  const Array totals = Array::empty({x.shape()[0], x.shape()[2]}, x.dtype(), x.device());
  const Array spread = totals.reshape({x.shape()[0], 1, x.shape()[2]}).broadcast_to(x.shape());
  const Array powers = logarithm ? Array::empty_like(out) : out;
  reduce(formulas::Max{}, x, totals);
  map(formulas::Subtract{}, x, spread, out);
  map(formulas::Exp{}, out, powers);
  reduce(formulas::Sum{}, powers, totals);
  if (logarithm) map(formulas::Log{}, totals, totals);
  map(logarithm ? formulas::Binary(formulas::Subtract{}) : formulas::Divide{}, out, spread, out);
}

}  // namespace weft::cpu
