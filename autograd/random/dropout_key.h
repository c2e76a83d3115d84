// Where a random layer's numbers come from, inside a `SampleScope`.
#pragma once

#include <weft/autograd/scopes.h>
#include <weft/autograd/tensor.h>

#include <functional>

namespace weft {

using detail::DropoutKey;

/// Runs `pass` in a scope that starts at `key`. The outer scope goes on after the layers of `pass`.
Tensor with_dropout_key(const DropoutKey& key, const std::function<Tensor()>& pass);

/// Uniform f32 draws for the next random layer: by sample in a `SampleScope`, and else as `rand`.
Tensor next_layer_draws(const char* op, const Shape& shape, Device device);

}  // namespace weft
