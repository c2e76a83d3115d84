// Windows along one axis, for every backend. Pooling and resizing are made of these.
#pragma once

#include "tensor/array.h"
#include "tensor/kernels/formulas.h"
#include "tensor/kernels/index.h"

namespace weft {

/// Window j holds the taps from `starts[j]` up to `starts[j + 1]`. Each has a place and a weight.
struct Windows {
  Array starts;   ///< i64
  Array places;   ///< i64, all in range
  Array weights;  ///< f64

  /// The same, where a kernel can read it.
  struct Table {
    const Index* starts;
    const Index* places;
    const double* weights;

    /// The place of the first largest element in a window that is not empty. Places are `step`
    /// apart in `x`.
    template <class T>
    WEFT_PORTABLE Index largest(Index window, const T* x, Index step) const {
      Index best = places[starts[window]];
      for (Index tap = starts[window] + 1; tap < starts[window + 1]; ++tap) {
        if (formulas::Order::is_below(x[best * step], x[places[tap] * step])) best = places[tap];
      }
      return best;
    }
  };

  Index count() const { return starts.size() - 1; }
  Table table() const {
    return {starts.data<Index>(), places.data<Index>(), weights.data<double>()};
  }
};

}  // namespace weft
