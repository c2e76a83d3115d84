// A thread for each element of [outer, windows, inner].
#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {
namespace {

struct Sizes {
  Sizes(const Array& x, const Array& out)
      : elements(out.size()), size(x.shape()[1]), windows(out.shape()[1]), inner(out.shape()[2]) {}

  __device__ Index window_of(Index element) const { return element / inner % windows; }
  /// Where that element's column starts in x.
  __device__ Index column_of(Index element) const {
    return element / inner / windows * size * inner + element % inner;
  }

  Index elements;
  Index size;
  Index windows;
  Index inner;
};

template <class T>
WEFT_KERNEL void sums_kernel(Windows::Table table, Sizes sizes, const T* x, T* out) {
  for (Index i = first_item(); i < sizes.elements; i += item_step()) {
    const Index window = sizes.window_of(i);
    const Index column = sizes.column_of(i);
    T total = 0;
    for (Index tap = table.starts[window]; tap < table.starts[window + 1]; ++tap) {
      total += static_cast<T>(table.weights[tap]) * x[column + table.indices[tap] * sizes.inner];
    }
    out[i] = total;
  }
}

template <class T>
WEFT_KERNEL void argmax_kernel(Windows::Table table, Sizes sizes, const T* x, Index* out) {
  for (Index i = first_item(); i < sizes.elements; i += item_step())
    out[i] = table.largest(sizes.window_of(i), x + sizes.column_of(i), sizes.inner);
}

}  // namespace

void CudaBackend::window_sums(const Windows& windows, const Array& x, const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, sums_kernel<T>, grid_for(gpu_, out.size()), windows.table(), Sizes(x, out),
           x.data<T>(), out.data<T>());
  });
}

void CudaBackend::window_argmax(const Windows& windows, const Array& x, const Array& out) {
  with_number_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, argmax_kernel<T>, grid_for(gpu_, out.size()), windows.table(), Sizes(x, out),
           x.data<T>(), out.data<Index>());
  });
}

}  // namespace weft::cuda
