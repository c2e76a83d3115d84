#pragma once

#include <weft/autograd/factories.h>

#include "autograd/engine/primitive.h"
#include "tensor/backend.h"

namespace weft {

/// The primitive behind all random tensors. It has no inputs. Each key fills an equal block of
/// rows, with its draws from number `first` on.
struct Draws {
  Distribution distribution;
  std::vector<RandomKey> keys;
  Shape shape;
  TensorOptions options;
  std::int64_t first = 0;

  Traits traits() const { return {distribution == Distribution::normal ? "randn" : "rand"}; }
  std::string attributes() const { return fmt::format("shape={}, dtype={}", shape, options.dtype); }
  Array forward(Arrays /*none*/) const {
    Array out = Array::empty(shape, options.dtype, options.device);
    const Array flat = out.reshape({out.size()});
    const std::int64_t block = out.size() / std::ssize(keys);
    for (std::int64_t i = 0; i < std::ssize(keys); ++i)
      backend(out.device())
          .random(distribution, keys[i], first, flat.slice(0, i * block, (i + 1) * block));
    return out;
  }
};

inline Tensor draw(Draws draws) { return apply(std::move(draws), Source::current(), {}); }

}  // namespace weft
