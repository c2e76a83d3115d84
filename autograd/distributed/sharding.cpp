#include "autograd/distributed/sharding.h"

#include "autograd/distributed/unshard.h"
#include "autograd/engine/variable.h"

namespace weft {
namespace {

const ShardSpec* partition_of(const Tensor& variable) {
  return is_sharded(variable) ? nullptr : shard_spec_of(variable);
}

}  // namespace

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

const ShardSpec* shard_spec_of(const Record& target) {
  return target.variable && target.variable->shard_spec.group ? &target.variable->shard_spec
                                                              : nullptr;
}

const ShardSpec* shard_spec_of(const Tensor& variable) {
  return shard_spec_of(*leaf_of("shard_spec_of", variable));
}

std::vector<std::shared_ptr<ProcessGroup>> replica_groups_of(const Record& leaf) {
  if (!leaf.variable || !leaf.variable->placement.group) return {};
  return {leaf.variable->placement.group};
}
std::vector<std::shared_ptr<ProcessGroup>> groups_of(const Record& leaf) {
  auto all = replica_groups_of(leaf);
  if (const ShardSpec* spec = shard_spec_of(leaf)) all.push_back(spec->group);
  return all;
}

std::vector<std::shared_ptr<ProcessGroup>> holders_of_same_part(const Record& leaf) {
  if (is_sharded(leaf)) return {};
  return replica_groups_of(leaf);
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
  state.shard_spec = {group, 0, whole.shape()[0]};
  state.part =
      part_variable(state.shard_spec.part_of(whole), state.shard_spec, {.trainable = false});
}

Tensor part_variable(const Array& part, const ShardSpec& shard_spec, VariableOptions options) {
  Tensor made = variable(constant(part.clone()), options);
  TensorImpl::of(made).record->variable->shard_spec = shard_spec;
  return made;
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
  return spec != nullptr ? constant(spec->join(array_of(value))) : value;
}

Tensor as_loaded(const Tensor& variable, const Tensor& saved) {
  const ShardSpec* spec = partition_of(variable);
  return spec != nullptr ? constant(spec->part_of(array_of(saved))) : saved;
}

Tensor saved_zeros(const Tensor& variable) {
  Shape shape = variable.shape();
  if (const ShardSpec* spec = shard_spec_of(variable)) shape[spec->dim] = spec->size;
  return constant(Array::full({}, 0, variable.dtype(), variable.device()).broadcast_to(shape));
}

}  // namespace weft
