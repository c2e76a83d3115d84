// What a step checks across ranks before it writes a weight.
#include <weft/optim/optimizer.h>

#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"

namespace weft::optim {

void Optimizer::check_replicas(const Pending& pending, Source where) {
  const PendingChecks& checks = GradientTable::of(pending.gradients).checks;
  ByGroup<std::vector<const Slot*>> replicas;
  for (const Slot* slot : pending.slots) {
    const Record& leaf = *TensorImpl::of(slot->parameter).record;
    if (checks.out_of_step.contains(leaf.number) && !leaf.variable->is_rank_local) {
      fail(
          "step at {}: the loss spans ranks that do not all share the parameter of shape {}, so "
          "their copies would drift apart; replicate() or shard() it over all of them, or mark it "
          "with dist::keep_local",
          to_string(where), slot->parameter.shape());
    }
    for (const std::shared_ptr<ProcessGroup>& group : groups_of(leaf))
      replicas[group].push_back(slot);
  }

  constexpr const char* remedy = "make, load and set the optimizer alike on every rank";
  const bool is_first = compared_steps_ == 0;
  for (const auto& [group, slots] : replicas) {
    const auto add_state = [&, &ranks = *group, &own = slots](Comparison& comparison, bool waits) {
      for (std::size_t i = 0; i < own.size(); ++i) {
        const std::vector<Tensor>& state = own[i]->state;
        if (!is_replicated_over(*TensorImpl::of(own[i]->parameter).record, ranks)) continue;
        for (std::size_t part = 0; part < state.size(); ++part) {
          comparison.add({.what = fmt::format("the optimizer's state for the parameter of shape {}",
                                              own[i]->parameter.shape()),
                          .remedy = remedy,
                          .key = key_of("state", i, part),
                          .value = Checksum(array_of(state[part]))},
                         waits);
        }
      }
    };
    std::vector<double> settings;
    std::int64_t steps = 0;
    for (const Slot* slot : slots) {
      settings.insert(settings.end(),
                      {slot->lr_scale, slot->weight_decay, slot->adapt ? 1.0 : 0.0});
      steps += slot->steps;
    }
    Comparison comparison(*group, where);
    const std::string_view bytes(reinterpret_cast<const char*>(settings.data()),
                                 settings.size() * sizeof(double));
    comparison.add({"the optimizer's list of parameters and their options",
                    remedy,
                    key_of("slots"),
                    {},
                    key_of(bytes)});
    comparison.add({"the optimizer's count of steps", remedy, key_of("steps"), {}, key_of(steps)});
    if (lr_.device().is_cpu() || is_due(compared_steps_))
      comparison.add({"the learning rate", remedy, key_of("lr"), Checksum(array_of(lr_))},
                     is_first);
    if (!is_first && is_due(compared_steps_)) add_state(comparison, /*waits=*/false);

    const auto firsts = comparison.run("compare the optimizers", {is_first ? 1.0 : 0.0});
    if (std::ranges::none_of(firsts, [](const auto& theirs) { return theirs[0] > 0; })) continue;
    Comparison loaded(*group, where);
    add_state(loaded, /*waits=*/true);
    loaded.run("compare the optimizers' state");
    compared_steps_ = 0;
  }
  ++compared_steps_;
}

}  // namespace weft::optim
