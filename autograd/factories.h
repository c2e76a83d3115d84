#pragma once

#include <weft/autograd/tensor.h>

#include <span>

namespace weft {

/// A tensor on the CPU from the bytes of its elements, in row-major order.
Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype);

/// A tensor on the CPU from its elements, in row-major order: `tensor<float>({1, 2, 3, 4}, {2,
/// 2})`.
template <Element T>
Tensor tensor(const std::vector<T>& values, const Shape& shape) {
  if constexpr (std::same_as<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(bytes)), shape, DType::boolean);
  } else {
    return from_bytes(std::as_bytes(std::span(values)), shape, dtype_of<T>);
  }
}

/// The same, of one dimension.
template <Element T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {values.size()});
}

struct TensorOptions {
  DType dtype = DType::f32;
  Device device = {};
};

/// The dtype and device of `x`, as in `zeros({3}, like(x))`.
inline TensorOptions like(const Tensor& x) { return {x.dtype(), x.device()}; }

Tensor full(const Shape& shape, double value, TensorOptions options = {});
Tensor zeros(const Shape& shape, TensorOptions options = {});
Tensor ones(const Shape& shape, TensorOptions options = {});
/// The identity matrix.
Tensor eye(std::int64_t size, TensorOptions options = {});
/// 0, 1, ..., count - 1, as i64.
Tensor arange(std::int64_t count, Device device = {});

/// Restarts the sequence of random tensors. The n-th one after this depends only on the seed and n:
/// not on the device, the threads or (beyond rounding) the dtype. The seed starts as 0.
void manual_seed(std::uint64_t seed);
/// Uniform in [0, 1).
Tensor rand(const Shape& shape, TensorOptions options = {});
/// Normal, of mean 0 and variance 1.
Tensor randn(const Shape& shape, TensorOptions options = {});

}  // namespace weft
