#include "autograd/distributed/sharding.h"

#include "autograd/distributed/lazy_tensor.h"
#include "autograd/distributed/unshard.h"
#include "autograd/engine/variable.h"

namespace weft {

Array ShardSpec::part_of(const Array& whole) const {
  const auto [begin, end] = group->own_share(size);
  return whole.slice(dim, begin, end);
}

Array ShardSpec::join(const Array& part) const {
  const Array rows = part.transpose(0, dim).contiguous();
  Shape shape = rows.shape();
  shape[0] = size;
  const Array whole = Array::empty(shape, part.dtype(), part.device());
  group->start_all_gather("join the parts of a tensor", "a use of the whole of it", {{rows, whole}})
      .get();
  return whole.transpose(0, dim);
}

Array ShardSpec::part_of_all(const Array& whole) const {
  return part_of(enclosing ? enclosing->part_of_all(whole) : whole);
}

Array ShardSpec::join_all(const Array& part) const {
  return enclosing ? enclosing->join_all(join(part)) : join(part);
}

const ShardSpec* shard_spec_of(const Record& target) {
  return target.variable && target.variable->shard_spec.group ? &target.variable->shard_spec
                                                              : nullptr;
}

const ShardSpec* shard_spec_of(const Tensor& variable) {
  return shard_spec_of(*leaf_of("shard_spec_of", variable));
}

const ShardSpec* partition_of(const Record& target) {
  return is_sharded(target) ? target.variable->shard_spec.enclosing.get() : shard_spec_of(target);
}

const ShardSpec* partition_of(const Tensor& variable) {
  return partition_of(*leaf_of("partition_of", variable));
}

std::vector<std::shared_ptr<ProcessGroup>> groups_of(const Record& leaf) {
  std::vector<std::shared_ptr<ProcessGroup>> groups;
  if (!leaf.variable) return groups;
  const auto add = [&](const std::shared_ptr<ProcessGroup>& group) {
    if (group && std::ranges::count(groups, group) == 0) groups.push_back(group);
  };
  add(leaf.variable->placement.group);
  add(leaf.variable->outer.group);
  for (const ShardSpec* spec = shard_spec_of(leaf); spec != nullptr; spec = spec->enclosing.get())
    add(spec->group);
  return groups;
}

std::vector<std::shared_ptr<ProcessGroup>> replica_groups_of(const Record& leaf) {
  std::vector<std::shared_ptr<ProcessGroup>> groups;
  if (!leaf.variable) return groups;
  if (leaf.variable->placement.group && !is_sharded(leaf))
    groups.push_back(leaf.variable->placement.group);
  if (leaf.variable->outer.group) groups.push_back(leaf.variable->outer.group);
  return groups;
}

bool is_replicated_over(const Record& leaf, const ProcessGroup& group) {
  return std::ranges::count(replica_groups_of(leaf), &group, &std::shared_ptr<ProcessGroup>::get) >
         0;
}

bool is_sharded(const Record& target) { return target.variable && target.variable->part.defined(); }

bool is_sharded(const Tensor& variable) {
  return variable.is_variable() && is_sharded(*TensorImpl::of(variable).record);
}

void keep_own_rows(const Tensor& variable, const std::shared_ptr<ProcessGroup>& group) {
  // A rank's rows must be contiguous, so that they travel without a copy.
  Array whole = array_of(variable);
  if (whole.strides()[0] * whole.shape()[0] != whole.size()) whole = whole.contiguous();
  replace_array(variable, whole.meta());
  Variable& state = *TensorImpl::of(variable).record->variable;
  state.writes = 0;  // which the ranks compare from now on
  state.shard_spec = {
      group, 0, whole.shape()[0],
      state.shard_spec.group ? std::make_shared<ShardSpec>(state.shard_spec) : nullptr};
  state.part =
      part_variable(state.shard_spec.part_of(whole), state.shard_spec, {.trainable = false});
}

std::function<void(const Tensor&)>& new_parameter_hook() {
  thread_local std::function<void(const Tensor&)> hook;
  return hook;
}

Tensor noted_as_new(Tensor variable) {
  if (new_parameter_hook() && variable.is_tracked()) new_parameter_hook()(variable);
  return variable;
}

Tensor part_variable(const Array& part, const ShardSpec& shard_spec, VariableOptions options) {
  const Tensor made = variable(constant(part.clone()), {.trainable = false});
  TensorImpl::of(made).record->variable->shard_spec = shard_spec;
  set_trainable(made, options.trainable);
  return noted_as_new(made);
}

const Tensor& stored_part(const Tensor& variable) {
  return is_sharded(variable) ? TensorImpl::of(variable).record->variable->part : variable;
}

const Tensor& part_to_write(const Tensor& variable) {
  if (is_sharded(variable)) {
    note_write(variable);
    TensorImpl& impl = TensorImpl::of(variable);
    impl.value = impl.value.meta();
  }
  return stored_part(variable);
}

Tensor value_of(const Tensor& variable) {
  if (!is_sharded(variable)) return detach(variable);
  return constant(AllGatherHandle({variable}).wait("a read of its value").front());
}

Tensor as_saved(const Tensor& variable, const Tensor& value) {
  const ShardSpec* spec = partition_of(variable);
  return spec != nullptr ? constant(spec->join_all(array_of(value))) : value;
}

Tensor as_loaded(const Tensor& variable, const Tensor& saved) {
  const ShardSpec* spec = partition_of(variable);
  return spec != nullptr ? constant(spec->part_of_all(array_of(fetched(saved)))) : fetched(saved);
}

Tensor saved_zeros(const Tensor& variable) {
  Shape shape = variable.shape();
  for (const ShardSpec* spec = partition_of(variable); spec != nullptr;
       spec = spec->enclosing.get())
    shape[spec->dim] = spec->size;
  return constant(Array::full({}, 0, variable.dtype(), variable.device()).broadcast_to(shape));
}

}  // namespace weft
