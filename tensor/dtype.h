// The types of elements, and the C++ types that stand for them.
#pragma once

#include <weft/tensor/api.h>

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace weft {

/// The type of a tensor's elements. Outside `MixedPrecision`, ops never promote one to another: use
/// `Tensor::to`. bf16 has the range of f32, and 8 of its 24 significant bits.
enum class DType : std::uint8_t { f32, f64, i64, u8, boolean, bf16 };

/// The C++ types that stand for a dtype.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bool> ||
                  std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t>;

/// The dtype that `T` stands for. No C++ type stands for bf16.
template <Element T>
constexpr DType dtype_of = std::same_as<T, float>          ? DType::f32
                           : std::same_as<T, double>       ? DType::f64
                           : std::same_as<T, std::int64_t> ? DType::i64
                           : std::same_as<T, std::uint8_t> ? DType::u8
                                                           : DType::boolean;

constexpr bool is_floating(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::bf16;
}

/// The size of one element, in bytes.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::i64: return 8;
    case DType::f32: return 4;
    case DType::bf16: return 2;
    default: return 1;
  }
}

/// Its name as in `DType`, but "bool" for `boolean`.
WEFT_API std::string to_string(DType dtype);
WEFT_API std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace weft
