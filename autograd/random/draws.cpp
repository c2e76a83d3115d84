#include "autograd/random/draws.h"

#include <weft/autograd/ops.h>

#include <mutex>

#include "autograd/engine/recomputation.h"
#include "tensor/backend.h"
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

Array Draws::forward(Arrays /*none*/) const {
  Array out = Array::empty(shape, options.dtype, options.device);
  const Array flat = out.reshape({out.size()});
  const std::int64_t block = out.size() / std::ssize(keys);
  for (std::int64_t i = 0; i < std::ssize(keys); ++i)
    backend(out.device())
        .random(distribution, keys[i], first, flat.slice(0, i * block, (i + 1) * block));
  return out;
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

Tensor with_dropout_key(const DropoutKey& key, const std::function<Tensor()>& pass) {
  std::optional<DropoutKey>& current = context().dropout;
  Tensor result;
  std::int64_t next_layer = 0;
  {
    const Scoped inner(current, key);
    result = pass();
    next_layer = current->layer;
  }
  if (current) current->layer = next_layer;
  return result;
}

Tensor next_layer_draws(const char* op, const Shape& shape, Device device) {
  if (!context().dropout) return rand(shape, {.device = device});
  auto& [samples, next_layer] = *context().dropout;
  const std::int64_t rows = samples.end - samples.begin;
  if (shape.empty() || shape[0] != Shape{samples.views, rows}.elements()) {
    fail("{}: the sample scope has {} rows for each of {} views along dimension 0, got shape {}",
         op, rows, samples.views, shape);
  }
  const RandomKey own = RandomKey(samples.seed, Purpose::layers)[samples.step][next_layer++];
  const RandomKey key = Recomputation::once([&] { return own; });  // which notices a changed mode
  if (rows == 0) return zeros(shape, {.device = device});
  Draws draws{Distribution::uniform, {}, shape, {.device = device}};
  draws.first = Shape{samples.begin, shape.elements() / shape[0]}.elements();
  for (std::int64_t view = 0; view < samples.views; ++view)
    draws.keys.push_back(key[samples.first_view + view]);
  return draw(std::move(draws));
}

}  // namespace weft
