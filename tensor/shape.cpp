#include <weft/tensor/shape.h>

#include "tensor/fail.h"

namespace weft {

void Shape::too_many_dimensions() const {
  fail("shape: a tensor has at most {} dimensions, got {} and more", size_, *this);
}

std::int64_t Shape::elements() const {
  // Strides are products of the nonzero sizes, and offsets are in bytes: those must fit as well.
  std::int64_t bytes = sizeof(double);
  std::int64_t count = 1;
  for (const std::int64_t size : *this) {
    if (size < 0) fail("shape: sizes must not be negative, got {}", *this);
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      fail("shape: {} has too many elements to address", *this);
    }
    count *= size;
  }
  return count;
}

void Shape::no_such_dimension(std::int64_t dim) const {
  fail("shape: {} has no dimension {}", *this, dim);
}

}  // namespace weft
