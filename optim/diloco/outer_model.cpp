#include "optim/diloco/outer_model.h"

#include <weft/autograd/ops.h>

#include <set>

#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "dist/rendezvous/rank_env.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::optim {
namespace {

Tensor whole_of(const Tensor& variable) { return as_saved(variable, value_of(variable)); }

void set_whole(const Tensor& variable, const Tensor& whole) {
  assign(variable, as_loaded(variable, is_floating(variable.dtype()) || !is_floating(whole.dtype())
                                           ? whole
                                           : round(whole)));
}

/// The variable's whole value, with the dtype and the device of its anchor.
Tensor whole_like(const Tensor& anchor, const Tensor& variable) {
  return whole_of(variable).to(anchor.device()).to(anchor.dtype());
}

void check_placement(const std::string& name, const Record& leaf, const dist::Group& group) {
  const std::vector<std::shared_ptr<ProcessGroup>> groups = groups_of(leaf);
  const auto is_within = [&](const std::shared_ptr<ProcessGroup>& ranks) {
    return dist::contains(group, dist::GroupImpl::group(ranks));
  };
  if (!std::ranges::all_of(groups, is_within)) {
    fail(
        "rounds: variable '{}' is shared with other workers, so they would communicate at every "
        "step; replicate or shard it over workers.group()",
        name);
  }
  if (leaf.variable->trainable && group.size() > 1 && groups.empty()) {
    fail(
        "rounds: this worker has {} ranks, and each would train a variable '{}' of its own; "
        "replicate or shard it over workers.group()",
        group.size(), name);
  }
}

Tensor anchor_for(const Tensor& variable, const dist::Group& group, bool on_host) {
  const Tensor value = whole_of(variable).to(on_host ? Device::cpu() : variable.device());
  Tensor anchor =
      weft::variable(value.to(is_floating(value.dtype()) ? computed(value.dtype()) : DType::f64),
                     {.trainable = false});
  if (group.size() > 1 && anchor.ndim() > 0 && anchor.size() > 0)
    keep_own_rows(anchor, dist::GroupImpl::of(group));
  return anchor;
}

}  // namespace

OuterModel::OuterModel(const NamedTensors& variables, const dist::Group& group,
                       const RoundOptions& options, const OuterOptimizer& outer) {
  std::set<const Record*> own;
  for (const Tensor& variable : options.except) own.insert(leaf_of("except", variable).get());
  std::set<const Record*> seen;
  std::vector<Tensor> trained;
  for (const auto& [name, variable] : variables) {
    const Record& leaf = *leaf_of("rounds", variable);
    if (!seen.insert(&leaf).second) continue;
    check_placement(name, leaf, group);
    Entry& entry = entries_[name] = {variable};
    if (own.contains(&leaf)) continue;
    entry.anchor = anchor_for(variable, group, options.anchor_on_host);
    entry.is_trained = outer && leaf.variable->trainable;
    // A running variance may shrink by more than bf16 resolves, and must not end up below 0.
    const bool may_round =
        is_floating(variable.dtype()) && (leaf.variable->trainable || variable.ndim() > 1);
    entry.sent_dtype = options.send_bf16 && may_round ? DType::bf16 : entry.anchor.dtype();
    if (entry.is_trained) trained.push_back(entry.anchor);
  }
  assign_fragments(options.fragments);
  if (outer) outer_ = outer(trained);
  if (outer && !outer_) fail("DiLoCo: the outer optimizer is null");
}

/// From the largest variable down, each goes to the fragment that is then the smallest.
void OuterModel::assign_fragments(std::int64_t fragments) {
  std::vector<Entry*> shared;
  for (auto& [name, entry] : entries_) {
    if (entry.anchor.defined()) shared.push_back(&entry);
  }
  if (fragments > std::ssize(shared)) {
    fail<InputError>("rounds: {} variables cannot be divided into {} fragments", shared.size(),
                     fragments);
  }
  std::ranges::stable_sort(shared, std::greater(), [](const Entry* e) { return e->anchor.size(); });
  std::vector<std::int64_t> sizes(fragments);
  for (Entry* entry : shared) {
    entry->fragment = std::ranges::min_element(sizes) - sizes.begin();
    sizes[entry->fragment] += entry->anchor.size() + 1;
  }
}

std::string OuterModel::describe() const {
  std::string layout;
  std::int64_t elements = 0;
  for (const auto& [name, entry] : entries_) {
    if (!entry.anchor.defined()) continue;
    layout +=
        fmt::format("{} {} {} {};", name, entry.anchor.shape(), entry.sent_dtype, entry.is_trained);
    elements += entry.anchor.size();
  }
  return fmt::format("{} elements (layout {:04x}) by {}", elements,
                     dist::fingerprint(layout) % 0x10000, outer_ ? "DiLoCo" : "LocalSGD");
}

Tensor OuterModel::of(const Tensor& variable) const {
  for (const auto& [name, entry] : entries_) {
    if (entry.anchor.defined() && &TensorImpl::of(entry.variable) == &TensorImpl::of(variable))
      return value_of(entry.anchor);
  }
  fail("anchor: the tensor of shape {} is not among the variables that the workers share",
       variable.shape());
}

NamedTensors OuterModel::pseudo_gradients(std::optional<std::int64_t> fragment) const {
  NamedTensors all;
  for (const auto& [name, entry] : entries_) {
    if (!entry.anchor.defined() || fragment.value_or(entry.fragment) != entry.fragment) continue;
    const Tensor anchor = detach(stored_part(entry.anchor));
    const Tensor weights = own_rows(name, whole_like(anchor, entry.variable));
    // An infinity that has not moved, as in a mask, has a pseudo-gradient of 0.
    const Tensor difference = where(equal(anchor, weights), 0.0, anchor - weights);
    all.add(name,
            constant(array_of(difference).to(entry.sent_dtype).to(Device::cpu()).contiguous()));
  }
  return all;
}

void OuterModel::step(const NamedTensors& means, std::optional<std::int64_t> fragment) {
  GradientTable gradients;
  for (const auto& [name, mean] : means) {
    const Entry& entry = entries_.at(name);
    const Tensor gradient = mean.to(entry.anchor.device()).to(entry.anchor.dtype());
    if (entry.is_trained && fragment == entry.fragment) {
      gradients.put({TensorImpl::of(entry.anchor).record, gradient, false, {}});
    } else {
      const Tensor& rows = part_to_write(entry.anchor);
      assign(rows, rows - gradient);
    }
  }
  if (outer_) outer_->step(GradientTable::make(std::move(gradients)));
}

void OuterModel::pull_weights(const NamedTensors& names, double blend) {
  for (const auto& [name, unused] : names) {
    const Entry& entry = entries_.at(name);
    const Tensor anchor = value_of(entry.anchor);
    if (blend == 0) {
      set_whole(entry.variable, anchor);
    } else {
      const Tensor weights = whole_like(anchor, entry.variable);
      set_whole(entry.variable,
                where(equal(anchor, weights), anchor, blend * weights + (1 - blend) * anchor));
    }
  }
}

void OuterModel::reset_to_outer() {
  for (const auto& [name, entry] : entries_) {
    if (entry.anchor.defined()) {
      set_whole(entry.variable, value_of(entry.anchor));
    } else if (is_floating(entry.variable.dtype())) {
      const Tensor& own = part_to_write(entry.variable);
      assign(own, where(is_finite(own), own, 0.0));
    }
  }
}

Tensor OuterModel::gathered(const std::string& name, const Tensor& rows) const {
  const ShardSpec* shard_spec = shard_spec_of(entries_.at(name).anchor);
  return shard_spec != nullptr ? constant(shard_spec->join(array_of(rows))) : rows;
}

Tensor OuterModel::own_rows(const std::string& name, const Tensor& whole) const {
  const ShardSpec* shard_spec = shard_spec_of(entries_.at(name).anchor);
  return shard_spec != nullptr ? constant(shard_spec->part_of(array_of(whole))) : whole;
}

void OuterModel::save(NamedTensors& state) const {
  for (const auto& [name, entry] : entries_) {
    state.add("variable." + name, whole_of(entry.variable));
    if (entry.anchor.defined()) state.add("outer.anchor." + name, value_of(entry.anchor));
  }
  if (outer_) add_under(state, "outer.optimizer.", outer_->state_dict());
}

void OuterModel::load(const NamedTensors& state) {
  if (outer_) outer_->load_state_dict(part_under(state, "outer.optimizer."));
  for (const auto& [name, entry] : entries_) {
    set_whole(entry.variable, state.at("variable." + name));
    if (entry.anchor.defined()) assign(entry.anchor, state.at("outer.anchor." + name));
  }
}

void add_under(NamedTensors& state, const std::string& prefix, const NamedTensors& part) {
  for (const auto& [name, value] : part) state.add(prefix + name, value);
}

NamedTensors part_under(const NamedTensors& state, const std::string& prefix) {
  NamedTensors part;
  for (const auto& [name, value] : state) {
    if (name.starts_with(prefix)) part.add(name.substr(prefix.size()), value);
  }
  return part;
}

}  // namespace weft::optim
