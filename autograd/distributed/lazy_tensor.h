// Lazy tensors: entries of saved state that have a shape and a dtype, but no memory. Their values
// are fetched from the ranks' shards or from a file, so state can be moved one tensor at a time.
// As with a sharded variable, the first op to read one fetches it, and it then stays whole.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <functional>

#include "tensor/array.h"

namespace weft {

Tensor lazy_tensor(const Shape& shape, DType dtype, Device device, std::function<Array()> fetch);
bool is_lazy(const Tensor& x);

/// Any but a lazy tensor itself. A lazy one keeps no copy of what it fetches for this.
Tensor fetched(const Tensor& x);
NamedTensors fetched(const NamedTensors& state);

/// A variable's present value, whole. It is lazy if the variable is sharded or partitioned.
Tensor lazily_saved(const Tensor& variable);

}  // namespace weft
