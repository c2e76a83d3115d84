#include <weft/autograd/factories.h>

#include <numeric>

#include "autograd/ops/rules.h"

namespace weft {

Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype) {
  if (std::ssize(bytes) != shape.elements() * size_of(dtype)) {
    fail("tensor: shape {} needs {} values of {}, got {}", shape, shape.elements(), dtype,
         static_cast<double>(bytes.size()) / static_cast<double>(size_of(dtype)));
  }
  // Any byte but 0 is true, and a bool in memory must be 0 or 1.
  const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
  return constant(Array::from_host(bytes.data(), shape, stored, Device::cpu()).to(dtype));
}

Tensor full(const Shape& shape, detail::Number value, TensorOptions options) {
  if (options.dtype == DType::i64 && value.integer && std::abs(value.value) >= 0x1p53)
    return zeros(shape, options) + value;
  return constant(Array::full(shape, value.value, options.dtype, options.device));
}

Tensor full_like(const Tensor& x, detail::Number value) {
  return on_part(x, [&](const Operand& own) { return full(own.shape(), value, like(own)); });
}

Tensor zeros(const Shape& shape, TensorOptions options) { return full(shape, 0, options); }

Tensor ones(const Shape& shape, TensorOptions options) { return full(shape, 1, options); }

Tensor eye(std::int64_t size, TensorOptions options) {
  if (size < 0) fail("eye: the size must not be negative, got {}", size);
  // In rows that are one element longer, the diagonal is the first column.
  const Array longer = Array::full({size, size + 1}, 0, options.dtype, options.device);
  copy_into(Array::full({}, 1, options.dtype, options.device), longer.slice(1, 0, 1));
  return constant(longer.reshape({longer.size()}).slice(0, 0, size * size).reshape({size, size}));
}

Tensor arange(std::int64_t count, Device device) {
  const Array out = Array::empty({count}, DType::i64, Device::cpu());
  std::iota(out.data<std::int64_t>(), out.data<std::int64_t>() + count, std::int64_t{0});
  return constant(out.to(device));
}

Tensor linspace(double first, double last, std::int64_t count, TensorOptions options) {
  if (count < 0) fail("linspace: the count must not be negative, got {}", count);
  const Array out = Array::empty({count}, DType::f64, Device::cpu());
  for (std::int64_t i = 0; i < count; ++i) {
    out.data<double>()[i] = std::lerp(
        first, last,
        static_cast<double>(i) / static_cast<double>(std::max<std::int64_t>(count - 1, 1)));
  }
  return constant(out.to(options.dtype).to(options.device));
}

}  // namespace weft
