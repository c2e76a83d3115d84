#include <weft/dist/placements.h>

#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

/// The groups of a variable's two placements, and the group with the ranks of both.
struct Layout {
  Group inner;
  Group outer = {};
  Group joint = {};
};

/// A call of `replicate` or `shard`.
struct Request {
  bool shards;
  Source where;

  const char* op() const { return shards ? "shard" : "replicate"; }
};

bool have_same_ranks(const Group& a, const Group& b) {
  return a.size() == b.size() && contains(a, b);
}

std::string ranks_in(const Group& group) {
  return fmt::format("[{}]", fmt::join(GroupImpl::of(group)->communicator().job_ranks(), ", "));
}

Group counterparts(const Group& among, const Group& inside, Source where) {
  return GroupImpl::of(among)->counterparts(GroupImpl::of(inside), where);
}

/// The ranks of `group` that hold the same part of a variable as this one.
Group replica_group(const Tensor& variable, const Group& group, const Request& request) {
  const ShardSpec* partition = partition_of(variable);
  if (partition == nullptr) return group;
  const Group partitioners = GroupImpl::group(partition->group);
  if (!contains(group, partitioners)) {
    fail(
        "{}: a variable is partitioned over ranks that are not all in the group; pass one that "
        "contains the ranks {}",
        request.op(), ranks_in(partitioners));
  }
  return counterparts(group, partitioners, request.where);
}

/// Where a variable lives once it is placed on `group` too. The group of its shards is the inner.
Layout layout_with(const Tensor& variable, const Group& group, const Request& request) {
  const Variable& state = *leaf_of(request.op(), variable)->variable;
  const Group inner = GroupImpl::group(state.placement.group);
  const Group outer = GroupImpl::group(state.outer.group);
  const Group all = placement_ranks(variable);
  if (inner.size() == 1) return {group};
  if (have_same_ranks(group, inner)) return {inner, outer, all};

  if (!request.shards) {
    if (have_same_ranks(group, outer) || have_same_ranks(group, all)) return {inner, outer, all};
    if (outer.size() == 1 && contains(group, inner))
      return {inner, counterparts(group, inner, request.where), group};
  } else if (is_sharded(variable)) {
    fail(
        "shard: the variable of shape {} is sharded over the ranks {} already; use replicate() for "
        "the ranks {}",
        variable.shape(), ranks_in(inner), ranks_in(group));
  } else if (contains(group, all)) {
    return {group};
  } else if (contains(all, group)) {
    return {group, counterparts(all, group, request.where), all};
  }

  const std::optional<Group> joint = joint_group(inner, group);
  if (outer.size() == 1 && joint && joint->size() == inner.size() * group.size()) {
    Layout crossed = request.shards ? Layout{group, inner, *joint} : Layout{inner, group, *joint};
    if (have_same_ranks(crossed.outer, counterparts(*joint, crossed.inner, request.where)))
      return crossed;
  }
  fail(
      "{}: the variable of shape {} already belongs to the ranks {}, which do not form a grid with "
      "the ranks {}; use two splits of one group, such as by rank / n and rank % n, or shard over "
      "a subgroup and replicate over the whole",
      request.op(), variable.shape(), ranks_in(all), ranks_in(group));
}

/// Gives what this rank stores of the variable the value that it has on the group's rank 0.
void broadcast_stored(const Tensor& variable, const Group& group, const std::string& action,
                      Source where) {
  const Array own = array_of(stored_part(variable));
  // Buckets hold gradients in their variables' memory order, so that must agree too.
  Call call = call_on(action, own, variable.is_tracked(), where);
  call.what += " in memory order " + to_string(own.memory_order());
  const Array first = broadcast_array(GroupImpl::of(group)->communicator(), call, own);
  assign(part_to_write(variable), constant(first));
}

/// Gives the variable rank 0's value, and a slot in each group.
void move_to(const Layout& layout, const Tensor& variable, const Request& request) {
  const std::shared_ptr<Record>& leaf = leaf_of(request.op(), variable);
  Variable& state = *leaf->variable;
  const std::string action =
      fmt::format("{}{}", request.op(), state.placement.group ? " again" : "");
  if (!is_sharded(variable)) broadcast_stored(variable, layout.inner, action, request.where);
  if (layout.outer.size() > 1)
    broadcast_stored(variable, layout.outer, action + ", over a second group", request.where);

  const auto assign_slot = [&](Placement& placement, const std::shared_ptr<GroupImpl>& group) {
    if (placement.group != group) placement = group ? group->add(leaf) : Placement();
  };
  assign_slot(state.placement, GroupImpl::of(layout.inner));
  assign_slot(state.outer, GroupImpl::of(layout.outer));
  state.joint_group = state.outer.group ? GroupImpl::of(layout.joint) : nullptr;
}

void place(const std::vector<Tensor>& variables, const Group& group, const Request& request) {
  for (const Tensor& variable : variables) {
    if (leaf_of(request.op(), variable)->variable->split_over)
      fail("{}: the variable of shape {} is a global tensor, and so is split already", request.op(),
           variable.shape());
  }
  if (group.size() == 1) return;
  GroupImpl::of(group)->communicator().all_gather_bytes(
      {fmt::format("{}({} variables)", request.op(), variables.size()), to_string(request.where)},
      {});

  // No variable changes until all are known to fit.
  std::vector<std::pair<Tensor, Layout>> moves;
  for (const Tensor& variable : variables) {
    if (const Group replicas = replica_group(variable, group, request); replicas.size() > 1)
      moves.emplace_back(variable, layout_with(variable, replicas, request));
  }
  for (const auto& [variable, layout] : moves) {
    move_to(layout, variable, request);
    if (request.shards && variable.ndim() > 0 && variable.size() > 0 && !is_sharded(variable))
      keep_own_rows(variable, GroupImpl::of(layout.inner));
  }
}

}  // namespace

Group placement_ranks(const Tensor& variable) {
  const Variable& state = *leaf_of("placement_ranks", variable)->variable;
  return GroupImpl::group(state.joint_group ? state.joint_group : state.placement.group);
}

void replicate(const std::vector<Tensor>& variables, const Group& group, Source where) {
  place(variables, group, {.shards = false, .where = where});
}

void shard(const std::vector<Tensor>& variables, const Group& group, Source where) {
  place(variables, group, {.shards = true, .where = where});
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
  return shard_spec != nullptr ? constant(shard_spec->join_all(array_of(own))) : own;
}

}  // namespace weft::dist
