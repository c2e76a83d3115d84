#pragma once

#include <weft/autograd/scopes.h>
#include <weft/autograd/tensor.h>

#include <functional>
#include <optional>

namespace weft {

/// Where a random layer's numbers come from: a place in the innermost `SampleScope`.
struct DropoutKey {
  Samples samples;
  std::int64_t layer;

  /// That of the next random layer, or nothing outside a scope.
  static std::optional<DropoutKey> peek();
  /// The same, which no later layer then gets.
  static std::optional<DropoutKey> next();

  /// Runs `pass` in a scope that starts at this place. The outer one goes on after its layers.
  Tensor during(const std::function<Tensor()>& pass) const;

  Tensor uniform(const char* op, const Shape& shape, Device device) const;
};

}  // namespace weft
