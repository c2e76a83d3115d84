// A module among the ranks: replicas, shards and backward barriers.
#include <weft/dist/placements.h>
#include <weft/nn/module.h>

#include <atomic>

#include "autograd/distributed/unshard.h"
#include "autograd/engine/variable.h"
#include "autograd/random/draws.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

void weft::detail::shard_new_parameters(const dist::Group& group,
                                        const std::function<void()>& build, Source where) {
  if (group.size() == 1) return build();
  // A layer that initialises a sharded weight again keeps only this rank's rows of its draws.
  const RandomSequence own = random_sequence();
  const std::string bytes = GroupImpl::of(group)->communicator().all_gather_bytes(
      {"build_sharded", to_string(where)}, {reinterpret_cast<const char*>(&own), sizeof own})[0];
  RandomSequence first;
  bytes.copy(reinterpret_cast<char*>(&first), sizeof first);
  replace_sequence(first);
  const OnExit restore([&] {
    if (const RandomSequence now = random_sequence(); now.seed == first.seed)
      replace_sequence({own.seed, own.drawn + now.drawn - first.drawn});
  });
  const Scoped hook(new_parameter_hook(),
                    [&](const Tensor& parameter) { dist::shard({parameter}, group, where); });
  build();
}

namespace weft::nn {
namespace {

std::vector<Tensor> without_rank_local(std::vector<Tensor> variables) {
  std::erase_if(variables,
                [](const Tensor& x) { return TensorImpl::of(x).record->variable->is_rank_local; });
  return variables;
}

}  // namespace

Module& backward_barrier(Module& module) {
  static std::atomic<std::uint64_t> barriers = 0;
  if (module.barrier_ != 0) return module;
  if (!new_parameter_hook() &&
      std::ranges::any_of(module.parameters(), [](const Tensor& x) { return is_sharded(x); }))
    fail(
        "backward_barrier: the module is sharded already, so its units are fixed; call it before "
        "shard()");
  module.barrier_ = ++barriers;
  module.mark_barriers(module.members());
  return module;
}

/// For each parameter, the module whose unit it is in: the innermost one with a barrier around all
/// its uses, or else this one.
std::map<const TensorImpl*, std::size_t> Module::mark_barriers(const Members& all) {
  std::map<const TensorImpl*, std::size_t> heads;
  for (const Members::Entry& entry : all.entries_) {
    if (!entry.is_parameter) continue;
    std::size_t head = entry.owner;
    std::size_t& known = heads.emplace(&TensorImpl::of(*entry.variable), head).first->second;
    while (head != known) {  // a parent comes before its children
      std::size_t& later = head > known ? head : known;
      later = all.positions_[later].parent;
    }
    while (known > 0 && all.modules_[known]->barrier_ == 0) known = all.positions_[known].parent;
  }
  for (const auto& [impl, head] : heads) {
    if (const std::uint64_t barrier = all.modules_[head]->barrier_; barrier != 0)
      impl->record->variable->barrier = barrier;
  }
  return heads;
}

void Module::replicate(const dist::Group& group, Source where) {
  const Members all = members();
  dist::replicate(without_rank_local(all.variables()), group, where);
  mark_barriers(all);
  for (Module* module : all.modules_) {
    module->group_ = dist::joint_group(module->group_, group).value_or(group);
    module->original_group_ = {};
  }
}

void Module::shard(const dist::Group& group, Source where) {
  const Members all = members();
  dist::shard(without_rank_local(parameters()), group, where);
  std::vector<Tensor> buffers;
  for (const auto& [name, buffer] : named_buffers()) {
    // One that is replicated over all the machines stays so.
    const dist::Group replicas = dist::placement_ranks(buffer);
    if (replicas.size() <= group.size() || !dist::contains(replicas, group))
      buffers.push_back(buffer);
  }
  dist::replicate(without_rank_local(buffers), group, where);
  for (Module* module : all.modules_) {
    module->group_ = dist::joint_group(module->group_, group).value_or(group);
    module->original_group_ = {};
    module->unit_ = nullptr;
  }

  const std::map<const TensorImpl*, std::size_t> heads = mark_barriers(all);
  ByGroup<std::map<std::size_t, std::shared_ptr<FsdpUnit>>> units;
  for (const Tensor& parameter : parameters()) {
    if (!is_sharded(parameter)) continue;
    std::shared_ptr<FsdpUnit>& unit =
        units[shard_spec_of(parameter)->group][heads.at(&TensorImpl::of(parameter))];
    if (!unit) unit = std::make_shared<FsdpUnit>();
    unit->variables.push_back(parameter);
  }
  for (const auto& [ranks, by_head] : units) {
    for (std::shared_ptr<FsdpUnit> previous; const auto& [head, unit] : by_head) {
      if (previous) previous->next = unit;
      unit->rest = std::exchange(all.modules_[head]->unit_, unit);
      previous = unit;
    }
  }
  // A child that is called on its own gathers the unit too.
  for (const Members::Entry& entry : all.entries_) {
    if (!entry.is_parameter || !is_sharded(*entry.variable)) continue;
    const std::size_t head = heads.at(&TensorImpl::of(*entry.variable));
    for (std::size_t i = entry.owner; i > head && all.modules_[i]->barrier_ == 0;
         i = all.positions_[i].parent) {
      if (!all.modules_[i]->unit_) all.modules_[i]->unit_ = all.modules_[head]->unit_;
    }
  }
}

}  // namespace weft::nn
