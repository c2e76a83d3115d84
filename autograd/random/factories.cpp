#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <mutex>
#include <numeric>

#include "autograd/engine/recomputation.h"
#include "autograd/random/draws.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"

namespace weft {
namespace {

std::mutex sequence_mutex;
RandomSequence shared_sequence;

RandomSequence& sequence() { return context().random ? *context().random : shared_sequence; }

RandomKey next_key() {
  const std::lock_guard lock(sequence_mutex);
  return RandomKey(sequence().seed, Purpose::tensors)[sequence().drawn++];
}

Tensor random(const char* op, Distribution distribution, const Shape& shape,
              TensorOptions options) {
  if (!is_floating(options.dtype))
    fail("{}: needs a floating-point dtype, got {}; convert it with to()", op, options.dtype);
  Tensor draws = draw({distribution,
                       {Recomputation::once(next_key)},
                       shape,
                       {computed(options.dtype), options.device}});
  if (options.dtype != DType::bf16) return draws;
  constexpr double last_below_one = 1 - 0x1p-8;
  const Tensor rounded = draws.to(DType::bf16);
  return distribution == Distribution::uniform ? clamp(rounded, 0, last_below_one) : rounded;
}

}  // namespace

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

RandomSequence random_sequence() {
  const std::lock_guard lock(sequence_mutex);
  return sequence();
}

RandomSequence replace_sequence(RandomSequence next) {
  const std::lock_guard lock(sequence_mutex);
  return std::exchange(sequence(), next);
}

void manual_seed(std::uint64_t seed) { replace_sequence({seed, 0}); }

Tensor rand(const Shape& shape, TensorOptions options) {
  return random("rand", Distribution::uniform, shape, options);
}

Tensor randn(const Shape& shape, TensorOptions options) {
  return random("randn", Distribution::normal, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, Device device) {
  // A draw has 53 bits, so no value's probability is off by more than a part in 2^21.
  const std::uint64_t span = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  if (low >= high || span > std::uint64_t{1} << 32)
    fail("randint: needs low < high, at most 2^32 apart, got {} and {}", low, high);
  return (rand(shape, {DType::f64, device}) * static_cast<double>(span)).to(DType::i64) +
         tensor<std::int64_t>({low}, {}).to(device);
}

Tensor randperm(std::int64_t count, Device device) {
  return argsort(rand({count}, {DType::f64, device}));
}

Tensor bernoulli(const Shape& shape, double probability, Device device) {
  if (!(probability >= 0 && probability <= 1))
    fail("bernoulli: the probability must be from 0 to 1, got {}", probability);
  return rand(shape, {DType::f32, device}) < probability;
}

}  // namespace weft
