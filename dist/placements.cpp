#include <weft/dist/placements.h>

#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

/// Gives the variable rank 0's value, and a slot in the group.
void broadcast_and_register(const Group& group, const char* op, const Tensor& variable,
                            Source where) {
  const std::shared_ptr<GroupImpl>& impl = GroupImpl::of(group);
  if (!impl || is_sharded(variable)) return;
  const std::shared_ptr<Record>& leaf = leaf_of(op, variable);
  const bool is_new = !leaf->variable->placement.group;
  // Buckets hold gradients in their variables' memory order, so that must agree too.
  Call call = call_on(fmt::format("{}{}", op, is_new ? "" : " again"), array_of(variable),
                      variable.is_tracked(), where);
  call.what += " in memory order " + to_string(array_of(variable).memory_order());

  // A broadcast is a gather in which only rank 0 has a row.
  const Array row = array_of(variable).reshape({1, variable.size()});
  const Array first =
      impl->communicator().all_gather(call, row.slice(0, 0, group.rank() == 0 ? 1 : 0)).value;
  assign(variable, constant(first.reshape(variable.shape())));
  if (is_new) impl->add(leaf);
}

/// The ranks of `group` that hold the same part of a variable as this one.
Group replica_group(const Group& group, const GroupImpl& partitioners, const char* op,
                    Source where) {
  Communicator& all = GroupImpl::of(group)->communicator();
  const std::vector<int>& inner = partitioners.communicator().job_ranks();
  const auto is_in_group = [&](int rank) { return std::ranges::count(all.job_ranks(), rank) > 0; };
  if (!std::ranges::all_of(inner, is_in_group))
    fail("{}: a variable is partitioned over ranks that are not all in the group", op);
  all.all_gather_bytes(
      {fmt::format("{} what is partitioned over {} ranks", op, inner.size()), to_string(where)},
      {});
  return group.split(partitioners.communicator().rank(), where);
}

void place(const char* op, const std::vector<Tensor>& variables, const Group& group, Source where) {
  const std::shared_ptr<GroupImpl>& impl = GroupImpl::of(group);
  const auto partitioners_of = [](const Tensor& variable) {
    const ShardSpec* shard_spec = is_sharded(variable) ? nullptr : shard_spec_of(variable);
    return shard_spec != nullptr ? dynamic_cast<const GroupImpl*>(shard_spec->group.get())
                                 : nullptr;
  };
  for (const Tensor& variable : variables) {
    const std::shared_ptr<ProcessGroup>& owner = leaf_of(op, variable)->variable->placement.group;
    if (owner && owner != impl && partitioners_of(variable) == nullptr)
      fail("{}: the variable of shape {} already belongs to another group", op, variable.shape());
  }
  if (!impl) return;

  impl->communicator().all_gather_bytes(
      {fmt::format("{}({} variables)", op, variables.size()), to_string(where)}, {});
  std::map<const GroupImpl*, Group> replica_groups{{nullptr, group}};  // by the partitioners
  for (const Tensor& variable : variables) {
    const GroupImpl* partitioners = partitioners_of(variable);
    const std::shared_ptr<ProcessGroup>& owner = leaf_of(op, variable)->variable->placement.group;
    if (!owner && !replica_groups.contains(partitioners))
      replica_groups[partitioners] = replica_group(group, *partitioners, op, where);
    broadcast_and_register(owner ? GroupImpl::group(owner) : replica_groups[partitioners], op,
                           variable, where);
  }
}

}  // namespace

void replicate(const std::vector<Tensor>& variables, const Group& group, Source where) {
  place("replicate", variables, group, where);
}

void shard(const std::vector<Tensor>& variables, const Group& group, Source where) {
  place("shard", variables, group, where);
  for (const Tensor& variable : variables) {
    if (group.size() > 1 && variable.ndim() > 0 && variable.size() > 0 &&
        shard_spec_of(variable) == nullptr)
      keep_own_rows(variable, GroupImpl::of(group));
  }
}

Tensor partition(const Tensor& whole, std::int64_t dim, const Group& group) {
  const int along = checked_dim("partition", dim, whole.shape());
  if (group.size() == 1) return variable(whole);
  GroupImpl::of(group)->is_tensor_parallel = true;
  const ShardSpec shard_spec{GroupImpl::of(group), along, whole.shape()[along]};
  return part_variable(shard_spec.part_of(array_of(whole)), shard_spec, {});
}

void keep_local(const std::vector<Tensor>& variables) {
  for (const Tensor& variable : variables)
    leaf_of("keep_local", variable)->variable->is_rank_local = true;
}

Tensor whole_gradient(const Gradients& gradients, const Tensor& variable) {
  const Tensor own = gradients[variable];
  const ShardSpec* shard_spec = variable.is_variable() ? shard_spec_of(variable) : nullptr;
  return shard_spec != nullptr ? constant(shard_spec->join(array_of(own))) : own;
}

}  // namespace weft::dist
