// The sum of the ranks' terms, on the host.
#pragma once

#include <weft/tensor/dtype.h>

#include <cstdint>
#include <vector>

namespace weft::dist {

/// Adds two or more `terms` of `count` elements, in their order, and writes the sum to each of
/// `outs`, which may be terms. It uses no threads, since it also runs beside a backward pass that
/// has the cores.
void sum_in_order(DType dtype, std::int64_t count, const std::vector<const void*>& terms,
                  const std::vector<void*>& outs);

}  // namespace weft::dist
