// Variables of which each rank stores a part.
//
// A partitioned variable is its part, and ops see only that. A sharded one keeps its whole shape,
// and ops see all of it: unshard.h gathers it for a module's call, and else the first op to read
// it. A partitioned variable may be sharded too, over the ranks that hold the same part.
#pragma once

#include <functional>

#include "autograd/distributed/process_group.h"

namespace weft {

/// How a tensor is split along one dimension into the ranks' parts, as evenly as possible.
struct ShardSpec {
  std::shared_ptr<ProcessGroup> group;
  int dim = 0;
  std::int64_t size = 0;  ///< of the whole, along that dimension
  /// If what is split here is itself a part, the partition that made it.
  std::shared_ptr<const ShardSpec> enclosing = {};

  /// A view of this rank's part.
  Array part_of(const Array& whole) const;
  /// A collective.
  Array join(const Array& part) const;

  // The same, through the enclosing partition too.

  Array part_of_all(const Array& whole) const;
  Array join_all(const Array& part) const;
};

/// How a variable's gradient is split, and what an optimizer keeps for it. Null if they are whole.
const ShardSpec* shard_spec_of(const Record& target);
const ShardSpec* shard_spec_of(const Tensor& variable);

/// How the variable, as ops see it, is a part of its saved value. Null if it is all of that.
const ShardSpec* partition_of(const Record& target);
const ShardSpec* partition_of(const Tensor& variable);

/// Every group that a variable is placed, sharded or partitioned over, each once.
WEFT_API std::vector<std::shared_ptr<ProcessGroup>> groups_of(const Record& leaf);
/// Those of them whose ranks all store the same elements of it.
std::vector<std::shared_ptr<ProcessGroup>> replica_groups_of(const Record& leaf);
bool is_replicated_over(const Record& leaf, const ProcessGroup& group);

bool is_sharded(const Record& target);
bool is_sharded(const Tensor& variable);

/// From now on the variable stores only this rank's rows.
void keep_own_rows(const Tensor& variable, const std::shared_ptr<ProcessGroup>& group);

/// While `nn::build_sharded` runs on this thread, what shards each new trainable variable.
std::function<void(const Tensor&)>& new_parameter_hook();
/// Passes a variable that has just been made to that hook, and returns it.
Tensor noted_as_new(Tensor variable);

/// A partitioned variable with a copy of `part`.
Tensor part_variable(const Array& part, const ShardSpec& shard_spec, VariableOptions options);

/// The variable that holds what this rank stores: for any but a sharded one, the variable itself.
const Tensor& stored_part(const Tensor& variable);
/// The same, for a write that is about to happen.
const Tensor& part_to_write(const Tensor& variable);

/// `detach`, but a sharded variable keeps no copy of what it gathers for this.
Tensor value_of(const Tensor& variable);

// Saved state is whole. These go between it and a `value` of the variable's own shape.

/// For a partitioned variable, a collective.
Tensor as_saved(const Tensor& variable, const Tensor& value);
Tensor as_loaded(const Tensor& variable, const Tensor& saved);
/// Zeros of the saved shape, which take no memory.
Tensor saved_zeros(const Tensor& variable);

}  // namespace weft
