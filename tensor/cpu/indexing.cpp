#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/fail.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// The indices for row `row` of block `block`. They are `index.strides()[2]` apart.
const Index* indices_at(const Array& index, Index block, Index row) {
  return index.data<Index>() + block * index.strides()[0] + row * index.strides()[1];
}

}  // namespace

void check_indices(const char* op, const Array& index, std::int64_t size) {
  if (index.size() == 0) return;
  const auto distinct = [&](int dim) { return index.strides()[dim] == 0 ? 1 : index.shape()[dim]; };
  for (Index block = 0; block < distinct(0); ++block) {
    for (Index row = 0; row < distinct(1); ++row) {
      for (Index i = 0; i < distinct(2); ++i) {
        const Index at = indices_at(index, block, row)[i * index.strides()[2]];
        if (at < 0 || at >= size) fail("{}: index {} is out of range for size {}", op, at, size);
      }
    }
  }
}

void CpuBackend::gather(const char* op, const Array& x, const Array& index, const Array& out) {
  const Index size = x.shape()[1];
  const Index rows = out.shape()[1];
  const Index inner = out.shape()[2];
  const Index step = index.strides()[2];
  check_indices(op, index, size);
  if (out.size() == 0) return;
  with_type(x.dtype(), [&]<class T>(T) {
    parallel_ranges(out.shape()[0] * rows, inner, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const Index* at = indices_at(index, row / rows, row % rows);
        const T* from = x.data<T>() + row / rows * size * inner;
        T* to = out.data<T>() + row * inner;
        if (step == 0) {
          std::copy_n(from + *at * inner, inner, to);
        } else {
          for (Index i = 0; i < inner; ++i) to[i] = from[at[i * step] * inner + i];
        }
      }
    });
  });
}

void CpuBackend::scatter_add(const char* op, const Array& x, const Array& index, const Array& out) {
  const Index rows = x.shape()[1];
  const Index inner = x.shape()[2];
  const Index step = index.strides()[2];
  check_indices(op, index, out.shape()[1]);
  if (x.size() == 0) return;
  with_number_type(x.dtype(), [&]<class T>(T) {
    // Rows of a block may have the same index, so a block belongs to one thread.
    parallel_ranges(x.shape()[0], rows * inner, [&](Index begin, Index end) {
      for (Index row = begin * rows; row < end * rows; ++row) {
        const Index* at = indices_at(index, row / rows, row % rows);
        const T* from = x.data<T>() + row * inner;
        T* to = out.data<T>() + row / rows * out.shape()[1] * inner;
        if (step == 0) {
          for (Index i = 0; i < inner; ++i) to[*at * inner + i] += from[i];
        } else {
          for (Index i = 0; i < inner; ++i) to[at[i * step] * inner + i] += from[i];
        }
      }
    });
  });
}

}  // namespace weft::cpu
