// Walks arrays of one shape and any strides together, a row at a time.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>

#include "tensor/array.h"
#include "tensor/cpu/parallel.h"

namespace weft::cpu {

/// The same evenly strided range of up to three arrays.
struct Row {
  Index size;
  std::array<std::byte*, 3> starts;
  std::array<Index, 3> strides;

  template <class T>
  T* start(std::size_t operand) const {
    return reinterpret_cast<T*>(starts[operand]);
  }
};

/// Calls `body` on rows that cover the operands once, in the memory order of the first, and on
/// several threads if there is enough to do. `cost` is that of an element, relative to a copy.
void for_each_row(std::initializer_list<const Array*> operands, Index cost,
                  const std::function<void(const Row&)>& body);

}  // namespace weft::cpu
