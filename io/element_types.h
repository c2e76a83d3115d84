// The element types of safetensors and .npy files. A type that weft has no dtype for is widened
// without loss.
#pragma once

#include <span>

#include "io/files.h"
#include "tensor/array.h"

namespace weft::io {

struct ElementType {
  std::string_view safetensors_name;
  std::string_view npy_name;  ///< without its byte order; empty if NumPy has none
  std::int64_t bytes;
  DType dtype;  ///< the dtype that it is read as
  /// It is null if the stored bytes need no conversion.
  void (*widen)(const std::byte* stored, const Array& out);

  /// Reads a row-major array from the file's current position.
  Array read(InputFile& file, const Shape& shape, bool is_big_endian = false) const;
};

/// Each dtype's own type comes before any other that is read as it.
std::span<const ElementType> element_types();
/// The type that a tensor is written as. With `as_f16`, floating-point ones become f16.
const ElementType& element_type(DType dtype, bool as_f16 = false);

/// Converts an array to that type, in row-major order on the CPU. Throws, naming the tensor, if a
/// value overflows f16.
Array stored_elements(std::string_view name, const Array& x, const ElementType& type);

}  // namespace weft::io
