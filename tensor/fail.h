// Throwing errors whose messages show shapes, dtypes and devices.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <weft/tensor/device.h>
#include <weft/tensor/dtype.h>
#include <weft/tensor/error.h>
#include <weft/tensor/shape.h>

#include <utility>

namespace weft {

struct FormatAsString : fmt::formatter<fmt::string_view> {
  auto format(const auto& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

template <class Exception = Error, class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> message, Values&&... values) {
  throw Exception(fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace weft

// A shape can be iterated, but prints its own way.
template <>
struct fmt::is_range<weft::Shape, char> : std::false_type {};
template <>
struct fmt::is_range<weft::Dims, char> : std::false_type {};
template <>
struct fmt::formatter<weft::Shape> : weft::FormatAsString {};
template <>
struct fmt::formatter<weft::Dims> : weft::FormatAsString {};
template <>
struct fmt::formatter<weft::DType> : weft::FormatAsString {};
template <>
struct fmt::formatter<weft::Device> : weft::FormatAsString {};
