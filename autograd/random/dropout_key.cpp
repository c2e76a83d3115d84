#include "autograd/random/dropout_key.h"

#include "autograd/random/draws.h"

namespace weft {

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
  const RandomKey key = RandomKey(samples.seed, Purpose::layers)[samples.step][next_layer++];
  if (rows == 0) return zeros(shape, {.device = device});
  Draws draws{Distribution::uniform, {}, shape, {.device = device}};
  draws.first = Shape{samples.begin, shape.elements() / shape[0]}.elements();
  for (std::int64_t view = 0; view < samples.views; ++view)
    draws.keys.push_back(key[samples.first_view + view]);
  return draw(std::move(draws));
}

}  // namespace weft
