// Pooling and resizing along the middle of [outer, size, inner].
#include <vector>

#include "tensor/cpu/blocks.h"
#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/transpose.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// The window's weighted sum of rows, for `Width` adjacent columns, which stay in registers.
template <Index Width, class T>
void sum_columns(const Windows::Table& table, Index window, const T* from, Index step, T* to) {
  std::array<T, Width> sums{};
  for (Index tap = table.starts[window]; tap < table.starts[window + 1]; ++tap) {
    const T* row = from + table.indices[tap] * step;
    const auto weight = static_cast<T>(table.weights[tap]);
#pragma omp simd
    for (Index i = 0; i < Width; ++i) sums[i] += weight * row[i];
  }
  std::memcpy(to, sums.data(), sizeof sums);
}

/// The same for the index of the window's first largest element.
template <Index Width, class T>
void argmax_columns(const Windows::Table& table, Index window, const T* from, Index step,
                    Index* to) {
  std::array<T, Width> largest;
  std::array<int, Width> taps{};
  const Index* indices = table.indices + table.starts[window];
  std::memcpy(largest.data(), from + indices[0] * step, sizeof largest);
  for (int tap = 1; tap < table.starts[window + 1] - table.starts[window]; ++tap) {
    const T* row = from + indices[tap] * step;
#pragma omp simd
    for (Index i = 0; i < Width; ++i) {
      const bool stays = (int{row[i] <= largest[i]} | int{formulas::is_nan(largest[i])}) != 0;
      taps[i] = stays ? taps[i] : tap;
      largest[i] = stays ? largest[i] : row[i];
    }
  }
  for (Index i = 0; i < Width; ++i) to[i] = indices[taps[i]];
}

template <Index Width>
using Columns = std::integral_constant<Index, Width>;

/// Along the last dimension a window has only one column, so several rows are transposed first.
template <class In, class Out>
void along_rows(const Array& x, const Array& out, Index taps, const auto& body) {
  constexpr Index tile = transposed_tile;
  const Index size = x.shape()[1];
  const Index count = out.shape()[1];
  parallel_ranges(
      divide_up(x.shape()[0], tile), tile * (size + count + taps), [&](Index begin, Index end) {
        std::vector<In> columns(size * tile);
        std::vector<Out> results(count * tile);
        for (Index top = begin * tile; top < end * tile; top += tile) {
          const Index rows = std::min(tile, x.shape()[0] - top);
          transpose(x.data<In>() + top * size, size, columns.data(), tile, rows, size);
          for (Index window = 0; window < count; ++window)
            body(Columns<tile>(), window, columns.data(), tile, &results[window * tile]);
          // NOLINTNEXTLINE(readability-suspicious-call-argument)
          transpose(results.data(), tile, out.data<Out>() + top * count, count, count, rows);
        }
      });
}

/// Calls `body(Columns<width>(), window, from, step, to)`, as the two functions above take them.
template <class In, class Out>
void for_each_window(const Windows& windows, const Array& x, const Array& out, const auto& body) {
  const Index count = windows.count();
  const Index taps = windows.indices.size();
  const Index inner = out.shape()[2];
  if (inner == 1 && x.shape()[0] >= transposed_tile) return along_rows<In, Out>(x, out, taps, body);
  const auto rows = [&, inner](Index block, Index first, Index end) {
    const In* from = x.data<In>() + block * x.shape()[1] * inner;
    for (Index window = first; window < end; ++window) {
      Out* to = out.data<Out>() + (block * count + window) * inner;
      Index i = 0;
      const auto take = [&](auto width) {
        for (; i + width <= inner; i += width) body(width, window, from + i, inner, to + i);
      };
      take(Columns<64>());
      take(Columns<32>());
      take(Columns<16>());
      take(Columns<4>());
      take(Columns<1>());
    }
  };
  parallel_rows(out.shape()[0], count, inner * (1 + taps / count), rows);
}

}  // namespace

void CpuBackend::window_sums(const Windows& windows, const Array& x, const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_window<T, T>(windows, x, out, [table = windows.table()](auto width, auto... rest) {
      sum_columns<width()>(table, rest...);
    });
  });
}

void CpuBackend::window_argmax(const Windows& windows, const Array& x, const Array& out) {
  with_number_type(x.dtype(), [&]<class T>(T) {
    for_each_window<T, Index>(windows, x, out, [table = windows.table()](auto width, auto... rest) {
      argmax_columns<width()>(table, rest...);
    });
  });
}

}  // namespace weft::cpu
