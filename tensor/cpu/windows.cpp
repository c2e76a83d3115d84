#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Calls `body(window, its block of x, its row of out)` for each row of [outer, windows, inner].
template <class In, class Out>
void for_each_window(const Windows& windows, const Array& x, const Array& out, const auto& body) {
  const Index count = windows.count();
  const Index inner = out.shape()[2];
  const Index block = x.shape()[1] * inner;
  parallel_ranges(out.size() / inner, inner * (1 + windows.indices.size() / count),
                  [&](Index begin, Index end) {
                    for (Index row = begin; row < end; ++row)
                      body(row % count, x.data<In>() + row / count * block,
                           out.data<Out>() + row * inner);
                  });
}

}  // namespace

void CpuBackend::window_sums(const Windows& windows, const Array& x, const Array& out) {
  const Windows::Table table = windows.table();
  const Index inner = out.shape()[2];
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_window<T, T>(windows, x, out, [&](Index window, const T* from, T* __restrict to) {
      std::fill_n(to, inner, T{0});
      for (Index tap = table.starts[window]; tap < table.starts[window + 1]; ++tap) {
        const T* row = from + table.indices[tap] * inner;
        const auto weight = static_cast<T>(table.weights[tap]);
        for (Index i = 0; i < inner; ++i) to[i] += weight * row[i];
      }
    });
  });
}

void CpuBackend::window_argmax(const Windows& windows, const Array& x, const Array& out) {
  const Windows::Table table = windows.table();
  const Index inner = out.shape()[2];
  with_number_type(x.dtype(), [&]<class T>(T) {
    for_each_window<T, Index>(windows, x, out, [&](Index window, const T* from, Index* to) {
      for (Index i = 0; i < inner; ++i) to[i] = table.largest(window, from + i, inner);
    });
  });
}

}  // namespace weft::cpu
