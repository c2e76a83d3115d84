#include "io/element_types.h"

#include <Eigen/Core>
#include <bit>
#include <cmath>

#include "tensor/fail.h"

namespace weft::io {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class From, class To>
void widen(const std::byte* stored, const Array& out) {
  const auto* from = reinterpret_cast<const From*>(stored);
  std::transform(from, from + out.size(), out.data<To>(),
                 [](From x) { return static_cast<To>(x); });
}

constexpr std::array<ElementType, 12> types{{
    {"F32", "f4", 4, DType::f32, nullptr},
    {"F64", "f8", 8, DType::f64, nullptr},
    {"BF16", "", 2, DType::bf16, nullptr},
    {"I64", "i8", 8, DType::i64, nullptr},
    {"U8", "u1", 1, DType::u8, nullptr},
    {"BOOL", "b1", 1, DType::boolean, widen<std::uint8_t, bool>},  // any byte but 0 is true
    {"I32", "i4", 4, DType::i64, widen<std::int32_t, std::int64_t>},
    {"I16", "i2", 2, DType::i64, widen<std::int16_t, std::int64_t>},
    {"I8", "i1", 1, DType::i64, widen<std::int8_t, std::int64_t>},
    {"U32", "u4", 4, DType::i64, widen<std::uint32_t, std::int64_t>},
    {"U16", "u2", 2, DType::i64, widen<std::uint16_t, std::int64_t>},
    {"F16", "f2", 2, DType::f32, widen<Eigen::half, float>},
}};
constexpr const ElementType& f16 = types.back();

}  // namespace

Array ElementType::read(InputFile& file, const Shape& shape, bool is_big_endian) const {
  file.require(shape.elements() * bytes);
  const Array stored = Array::empty({shape.elements() * bytes}, DType::u8, Device::cpu());
  file.read(stored.data(), stored.size());
  for (std::int64_t at = 0; is_big_endian && at < stored.size(); at += bytes)
    std::reverse(stored.data() + at, stored.data() + at + bytes);
  if (widen == nullptr) return stored.reinterpreted(shape, dtype);
  Array out = Array::empty(shape, dtype, Device::cpu());
  widen(stored.data(), out);
  return out;
}

std::span<const ElementType> element_types() { return types; }

const ElementType& element_type(DType dtype, bool as_f16) {
  if (as_f16 && is_floating(dtype)) return f16;
  return *std::ranges::find(types, dtype, &ElementType::dtype);
}

Array stored_elements(std::string_view name, const Array& x, const ElementType& type) {
  if (&type != &f16) return x.to(Device::cpu()).to(type.dtype).contiguous();
  const Array wide = x.to(Device::cpu()).to(DType::f64).contiguous();
  Array out = Array::empty({x.size(), f16.bytes}, DType::u8, Device::cpu());
  std::transform(
      wide.data<double>(), wide.data<double>() + x.size(), out.data<Eigen::half>(),
      [&](double value) {
        constexpr double rounds_to_infinity = 65520;
        if (std::isfinite(value) && std::abs(static_cast<float>(value)) >= rounds_to_infinity)
          fail("tensor '{}' holds {}, which is beyond f16; save it as bf16 or f32", name, value);
        return Eigen::half(static_cast<float>(value));
      });
  return out;
}

}  // namespace weft::io
