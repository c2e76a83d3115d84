// Windows along one axis, for every backend. Pooling and resizing are made of these.
#pragma once

#include "tensor/array.h"
#include "tensor/kernels/formulas.h"

namespace weft {

/// Window j holds the taps from `starts[j]` up to `starts[j + 1]`. Each has an index and a weight.
struct Windows {
  Array starts;   ///< i64
  Array indices;  ///< i64, all in range
  Array weights;  ///< f64

  /// The same, where a kernel can read it.
  struct Table {
    const Index* starts;
    const Index* indices;
    const double* weights;

    /// The index of the first largest element of a non-empty window, in `x` of stride `step`.
    template <class T>
    WEFT_PORTABLE Index largest(Index window, const T* x, Index step) const {
      Index best = indices[starts[window]];
      for (Index tap = starts[window] + 1; tap < starts[window + 1]; ++tap) {
        if (formulas::Order::is_below(x[best * step], x[indices[tap] * step])) best = indices[tap];
      }
      return best;
    }
  };

  Index count() const { return starts.size() - 1; }
  Table table() const {
    return {starts.data<Index>(), indices.data<Index>(), weights.data<double>()};
  }
};

}  // namespace weft
