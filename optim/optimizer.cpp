#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/optim/clipping.h>
#include <weft/optim/optimizer.h>

#include <cmath>
#include <unordered_map>

#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "optim/fused_step.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft::optim {
namespace {

/// `x` with the dtype, device and layout of `parameter`. It is a copy only if it has to be.
Array matching(const Tensor& parameter, const Tensor& x) {
  const Array& model = array_of(parameter);
  return array_of(x).to(model.device()).to(model.dtype()).laid_out(model.memory_order());
}

/// A kernel takes a scalar on the CPU by value.
Array readable(const Array& scalar, Device device) {
  return scalar.device().is_cpu() ? scalar : scalar.to(device);
}

const GradientEntry& entry_for(const Tensor& parameter, const Gradients& gradients) {
  return GradientTable::of(gradients).entries.at(TensorImpl::of(parameter).record->number);
}

/// A step that changes nothing is a mistake, unless the parameters are frozen or the program has
/// chosen no gradient at all.
void refuse_idle_step(const std::vector<Tensor>& parameters, const Gradients& gradients) {
  if (parameters.empty())
    fail("step: the optimizer has no parameters; does the module list its members in declare()?");
  if (gradients.size() == 0 || std::ranges::none_of(parameters, &Tensor::is_tracked)) return;
  fail(
      "step: none of the {} gradients is for one of the optimizer's {} parameters; if that is "
      "meant, pass gradients.only(parameters)",
      gradients.size(), parameters.size());
}

void refuse_undeclared(const Gradients& gradients) {
  for (const auto& [number, entry] : GradientTable::of(gradients).entries) {
    const auto& variable = entry.target->variable;
    if (!variable || !variable->is_undeclared || variable->has_optimizer) continue;
    fail(
        "step: a layer has gradients, but the module that calls it does not list it, so it would "
        "be neither trained nor saved; add it in declare(), or freeze() it");
  }
}

}  // namespace

void check_setting(const char* name, double value, double below) {
  if (!(value >= 0 && value < below))
    fail("optimizer: {} must be in [0, {}), got {}", name, below, value);
}

FusedStep::FusedStep(const Optimizer& optimizer, const Optimizer::Slot& slot) {
  const std::int64_t place = &slot - optimizer.slots_.data();
  rate = readable(array_of(optimizer.lr_), slot.parameter.device());
  steps = readable(array_of(optimizer.steps_).slice(0, place, place + 1), slot.parameter.device());
  const DType dtype = slot.parameter.dtype();
  factor = optimizer.factor_.defined()
               ? readable(array_of(optimizer.factor_).to(dtype), slot.parameter.device())
               : Array::number(1, dtype);
}

Optimizer::Optimizer(const std::vector<Tensor>& parameters, double lr, double weight_decay,
                     std::size_t state_size)
    : weight_decay_(weight_decay), state_size_(state_size) {
  set_lr(lr);
  add_group(parameters);
}

void Optimizer::add_group(const std::vector<Tensor>& parameters, GroupOptions options) {
  const double weight_decay = options.weight_decay.value_or(weight_decay_);
  check_setting("lr_scale", options.lr_scale);
  check_setting("weight_decay", weight_decay);
  for (const Tensor& parameter : parameters)
    leaf_of("optimizer", parameter)->variable->has_optimizer = true;

  std::unordered_map<const TensorImpl*, std::size_t> places;
  for (const Slot& slot : slots_) places.emplace(&TensorImpl::of(slot.parameter), places.size());
  for (const Tensor& parameter : parameters) {
    const auto [place, is_new] = places.emplace(&TensorImpl::of(parameter), slots_.size());
    Slot& slot = is_new ? slots_.emplace_back(Slot{parameter}) : slots_[place->second];
    slot.lr_scale = options.lr_scale;
    slot.weight_decay = weight_decay;
    slot.adapt = options.adapt;
  }
}

double Optimizer::lr() const {
  const auto lr = lr_.item<double>();
  check_setting("lr", lr);
  return lr;
}

void Optimizer::set_lr(double lr) {
  check_setting("lr", lr);
  lr_ = full({}, lr, {.dtype = DType::f64});
}

void Optimizer::set_device_lr(const Tensor& lr) {
  if (lr.size() != 1) fail("set_device_lr: needs a scalar, got shape {}", lr.shape());
  lr_ = constant(array_of(lr).to(DType::f64).reshape({}));
}

/// The device counts, since only it may know whether the rate is usable.
void Optimizer::count_step(const Arrived& arrived) {
  const Device device = arrived.slots.front()->parameter.device();
  if (!steps_.defined() || steps_.size() < std::ssize(slots_) || steps_.device() != device) {
    const Array all = Array::full({slots_.size()}, 0, DType::f64, device);
    if (steps_.defined()) copy_into(array_of(steps_), all.slice(0, 0, steps_.size()));
    steps_ = variable(constant(all), {.trainable = false});
  }
  const Array rate = readable(array_of(lr_), device);
  for (std::size_t begin = 0, end = 0; begin < arrived.slots.size(); begin = end) {
    // Neighbouring slots share a kernel.
    do ++end;
    while (end < arrived.slots.size() && arrived.slots[end] == arrived.slots[end - 1] + 1);
    const Array run = mutate(steps_).slice(0, arrived.slots[begin] - slots_.data(),
                                           arrived.slots[end - 1] + 1 - slots_.data());
    backend(device).map(formulas::CountStep{}, run, rate.broadcast_to(run.shape()), run);
  }
}

void Optimizer::prepare_state(Slot& slot) const {
  const Tensor& own = stored_part(slot.parameter);
  while (slot.state.size() < state_size_) {
    const Array blank = matching(own, zeros(own.shape(), like(own)));
    slot.state.push_back(variable(constant(blank), {.trainable = false}));
    TensorImpl::of(slot.state.back()).record->variable->shard_spec =
        TensorImpl::of(own).record->variable->shard_spec;
  }
  for (Tensor& state : slot.state) {  // the parameter may have been sharded, converted or moved
    if (const ShardSpec* shard_spec = shard_spec_of(own);
        shard_spec != nullptr && shard_spec_of(state) == nullptr)
      state = part_variable(matching(own, constant(shard_spec->part_of(array_of(state)))),
                            *shard_spec, {.trainable = false});
    if (state.dtype() == own.dtype() && state.device() == own.device()) continue;
    replace_array(state, matching(own, state));
  }
}

void Optimizer::update_sharded(Slot& slot, const Tensor& gradient) {
  const Tensor parameter = slot.parameter;
  if (is_built_in()) {  // weft's own optimizers need only this rank's rows
    slot.parameter = part_to_write(parameter);
    const OnExit restore([&] { slot.parameter = parameter; });
    return update(slot, constant(matching(slot.parameter, gradient)));
  }
  const auto whole = [&](const Tensor& part) {
    return constant(matching(parameter, constant(shard_spec_of(parameter)->join(array_of(part)))));
  };
  Slot gathered = slot;
  for (Tensor& state : gathered.state) state = variable(whole(state), {.trainable = false});
  update(gathered, whole(gradient));
  for (std::size_t i = 0; i < slot.state.size(); ++i)
    assign(slot.state[i], as_loaded(slot.state[i], gathered.state[i]));
}

void Optimizer::step_all(const Arrived& arrived) {
  if (arrived.slots.empty()) return;
  count_step(arrived);
  for (Slot* slot : arrived.slots) {
    const GradientEntry& entry = entry_for(slot->parameter, arrived.gradients);
    factor_ = FusedStep::takes_factor(*this) ? entry.factor : Tensor();
    const Tensor gradient = factor_.defined() ? entry.value : arrived.gradients[slot->parameter];
    prepare_state(*slot);
    ++slot->steps;
    is_sharded(slot->parameter) ? update_sharded(*slot, gradient)
                                : update(*slot, constant(matching(slot->parameter, gradient)));
  }
}

void Optimizer::step_if(const Tensor& is_sound, const Arrived& arrived) {
  if (arrived.slots.empty()) return;
  if (!is_built_in() || is_sound.device().is_cpu()) {
    if (is_sound.item<bool>()) step_all(arrived);
    return;
  }
  const Array rate = lr_.device().is_cpu() ? Array::number(lr_.item<double>(), DType::f64)
                                           : array_of(lr_).to(is_sound.device());
  const OnExit restore([this, given = lr_] { lr_ = given; });
  lr_ = constant(choose("step", array_of(is_sound), rate, Array::number(NAN, DType::f64)));
  step_all(arrived);
}

/// All the gradients count, so that optimizers which share a model skip together. But only those
/// that all ranks have may decide for the variables that all ranks have.
void Optimizer::step_unless_overflowed(const Gradients& reduced, const Arrived& arrived,
                                       Source where) {
  const Device device = arrived.slots.front()->parameter.device();
  Tensor is_sound;
  for (const bool shared : {true, false}) {
    const auto is_other = [&](const Record& leaf) {
      return (placement_of(leaf) != nullptr || shard_spec_of(leaf) != nullptr) != shared;
    };
    GradientTable part;
    part.entries = GradientTable::of(reduced).entries;
    std::erase_if(part.entries, [&](const auto& entry) { return is_other(*entry.second.target); });
    if (part.entries.empty()) continue;
    const Tensor is_part_sound =
        is_finite(global_norm(GradientTable::make(std::move(part)), where)).to(device);
    is_sound = is_sound.defined() ? is_sound & is_part_sound : is_part_sound;
    Arrived own = arrived;
    std::erase_if(own.slots, [&](const Slot* slot) {
      return is_other(*TensorImpl::of(slot->parameter).record);
    });
    step_if(is_sound, own);
  }
  if (!skipped_.defined() || skipped_.device() != device)
    skipped_ = variable(skipped_.defined() ? skipped_.to(device) : zeros({}, {DType::i64, device}),
                        {.trainable = false});
  assign(skipped_, skipped_ + (~is_sound).to(DType::i64));
}

std::int64_t Optimizer::skipped_steps() const {
  return skipped_.defined() ? skipped_.item<std::int64_t>() : 0;
}

void Optimizer::step(const Gradients& gradients, Source where) {
  const Span span("step", Work::task);
  // Only this optimizer holds such a parameter, so nothing will ever use it again.
  const auto orphan = std::ranges::find_if(slots_, [&](const Slot& slot) {
    return TensorImpl::is_only_copy(slot.parameter) && !gradients.contains(slot.parameter);
  });
  std::vector<Tensor> parameters;
  parameters.reserve(slots_.size());
  for (const Slot& slot : slots_) parameters.push_back(slot.parameter);
  const Gradients reduced = reduce_for("step", gradients, parameters, where);

  Arrived arrived{{}, reduced};
  for (Slot& slot : slots_) {
    if (!reduced.contains(slot.parameter)) continue;
    if (slot.parameter.dtype() == DType::bf16) {
      fail(
          "step: the parameter of shape {} is bf16, in which most steps would round away; keep it "
          "in f32, and compute under MixedPrecision",
          slot.parameter.shape());
    }
    // A reduction that fails must do so before any weight has changed.
    const GradientEntry& entry = entry_for(slot.parameter, reduced);
    if (entry.arrival.valid()) await(entry.arrival);
    arrived.slots.push_back(&slot);
  }
  if (arrived.slots.empty()) return refuse_idle_step(parameters, reduced);
  if (reduced.size() > arrived.slots.size()) refuse_undeclared(reduced);
  if (orphan != slots_.end() && reduced.size() > arrived.slots.size()) {
    fail(
        "step: the optimizer's parameter of shape {} is no longer in any model, and there are "
        "gradients that it has no parameter for; after replacing a layer, make a new optimizer, "
        "or give this one the new parameters with add_group()",
        orphan->parameter.shape());
  }

  const NoGrad no_grad;
  const MixedPrecision in_full(false);
  const AnomalyCheck unchecked(false);
  GradientTable::of(reduced).is_mixed ? step_unless_overflowed(reduced, arrived, where)
                                      : step_all(arrived);
}

}  // namespace weft::optim
