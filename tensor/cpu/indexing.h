#pragma once

#include "tensor/array.h"

namespace weft::cpu {

/// Throws, naming `op`, unless every element of the i64 `index` [outer, n, inner] is in [0, size).
void check_indices(const char* op, const Array& index, std::int64_t size);

}  // namespace weft::cpu
