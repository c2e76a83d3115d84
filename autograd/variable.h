// Variables: the leaves of the tape, and the one door through which a tensor can be written.
#pragma once

#include <weft/autograd/gradients.h>

#include <optional>
#include <string_view>

#include "autograd/peers.h"
#include "autograd/tape.h"

namespace weft {

/// What a loss remembers of its backward pass. A write to any of its variables empties it.
struct Memory {
  std::optional<Gradients> gradients;
};

/// The part of a leaf's record that only a leaf has.
struct Variable {
  bool trainable = true;
  Placement placement;
  std::vector<std::weak_ptr<Memory>> memories;
};

/// The record that is a variable's identity. Throws, naming `op`, for any other tensor.
const std::shared_ptr<Record>& leaf_of(std::string_view op, const Tensor& variable);

/// Has the next write to `leaf` empty `memory`.
void forget_on_write(Record& leaf, const std::shared_ptr<Memory>& memory);

/// The door: lets `change` write a variable's elements in place, or replace them with an array of
/// the same shape. If any other value shares the memory, `change` gets a copy. A variable's array
/// never has gaps.
void mutate(const Tensor& variable, const std::function<void(Array&)>& change);

}  // namespace weft
