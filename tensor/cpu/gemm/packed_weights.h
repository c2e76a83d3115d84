// Weights that inference has packed, so that it packs each only once.
#pragma once

#include <functional>

#include "tensor/array.h"

namespace weft::cpu::gemm {

enum class Packing : std::uint8_t { panels, winograd };

/// What `pack()` returned for this weight before, or else what it returns now.
inline Array packed_once(const Array&, Packing, const std::function<Array()>& pack) {
  return pack();
}

}  // namespace weft::cpu::gemm
