#include <weft/dist/placements.h>

#include "autograd/engine/variable.h"
#include "dist/grad_sync/group_impl.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

/// Gives the variable rank 0's value, and a slot among the group's.
void share_among(const Group& group, const char* op, const Tensor& variable, Source where) {
  const std::shared_ptr<GroupImpl>& reducer = GroupImpl::of(group);
  if (!reducer || is_sharded(variable)) return;
  const std::shared_ptr<Record>& leaf = leaf_of(op, variable);
  const bool is_new = !leaf->variable->placement.group;
  // Buckets hold gradients in their variables' memory order, so that must agree too.
  Call call = call_on(fmt::format("{}{}", op, is_new ? "" : " again"), array_of(variable),
                      variable.is_tracked(), where);
  call.what += " in memory order " + to_string(array_of(variable).memory_order());

  // A broadcast is a gather in which only rank 0 has a row.
  const Array row = array_of(variable).reshape({1, variable.size()});
  const Array first =
      reducer->communicator().all_gather(call, row.slice(0, 0, group.rank() == 0 ? 1 : 0)).value;
  assign(variable, constant(first.reshape(variable.shape())));
  if (is_new) reducer->add(leaf);
}

/// The ranks of `group` that hold the same part as this one, of what is cut over `cutters`.
Group holders_of_same_part(const Group& group, const GroupImpl& cutters, const char* op,
                           Source where) {
  Communicator& all = GroupImpl::of(group)->communicator();
  const std::vector<int>& inner = cutters.communicator().job_ranks();
  const auto is_in_group = [&](int rank) { return std::ranges::count(all.job_ranks(), rank) > 0; };
  if (!std::ranges::all_of(inner, is_in_group))
    fail("{}: a variable is partitioned over ranks that are not all in the group", op);
  all.all_gather_bytes(
      {fmt::format("{} what is partitioned over {} ranks", op, inner.size()), to_string(where)},
      {});
  return group.split(cutters.communicator().rank(), where);
}

void place(const char* op, const std::vector<Tensor>& variables, const Group& group, Source where) {
  const std::shared_ptr<GroupImpl>& reducer = GroupImpl::of(group);
  const auto cutters_of = [](const Tensor& variable) {
    const ShardSpec* shard_spec = is_sharded(variable) ? nullptr : shard_spec_of(variable);
    return shard_spec != nullptr ? dynamic_cast<const GroupImpl*>(shard_spec->group.get())
                                 : nullptr;
  };
  for (const Tensor& variable : variables) {
    const std::shared_ptr<ProcessGroup>& peers = leaf_of(op, variable)->variable->placement.group;
    if (peers && peers != reducer && cutters_of(variable) == nullptr)
      fail("{}: the variable of shape {} already belongs to another group", op, variable.shape());
  }
  if (!reducer) return;

  reducer->communicator().all_gather_bytes(
      {fmt::format("{}({} variables)", op, variables.size()), to_string(where)}, {});
  std::map<const GroupImpl*, Group> holders;
  for (const Tensor& variable : variables) {
    const GroupImpl* cutters = cutters_of(variable);
    const std::shared_ptr<ProcessGroup>& peers = leaf_of(op, variable)->variable->placement.group;
    if (cutters == nullptr || peers) {
      share_among(peers ? GroupImpl::group(peers) : group, op, variable, where);
      continue;
    }
    if (!holders.contains(cutters))
      holders[cutters] = holders_of_same_part(group, *cutters, op, where);
    share_among(holders[cutters], op, variable, where);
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
  const ShardSpec shard_spec{GroupImpl::of(group), along, whole.shape()[along]};
  return part_variable(shard_spec.part_of(array_of(whole)), shard_spec, {});
}

Tensor local_part(const Tensor& variable) {
  leaf_of("local_part", variable);
  return detach(stored_part(variable));
}

Tensor whole_gradient(const Gradients& gradients, const Tensor& variable) {
  const Tensor own = gradients[variable];
  const ShardSpec* shard_spec = variable.is_variable() ? shard_spec_of(variable) : nullptr;
  return shard_spec != nullptr ? constant(shard_spec->join(array_of(own))) : own;
}

}  // namespace weft::dist
