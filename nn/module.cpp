#include <weft/autograd/ops.h>
#include <weft/nn/module.h>

#include <atomic>
#include <set>
#include <typeinfo>

#include "autograd/debug/observer.h"
#include "autograd/distributed/lazy_tensor.h"
#include "autograd/distributed/sharding.h"
#include "autograd/distributed/unshard.h"
#include "autograd/engine/context.h"
#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "autograd/name_mismatch.h"
#include "dist/group_impl.h"
#include "nn/member_watcher.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft::nn {
namespace {

std::vector<Tensor> each_once(const std::vector<Tensor>& variables) {
  std::set<const TensorImpl*> seen;
  std::vector<Tensor> distinct;
  for (const Tensor& variable : variables) {
    if (seen.insert(&TensorImpl::of(variable)).second) distinct.push_back(variable);
  }
  return distinct;
}

/// A layer that joins a model after `replicate` would train on each rank's own share. A weight that
/// is computed from others has their placements.
void check_placed(const std::string& name, const Tensor& member, Source where) {
  if (!member.is_variable() || !is_recorded(member)) return;
  if (TensorImpl::of(member).record->variable->is_rank_local) return;
  if (shard_spec_of(member) != nullptr || placement_of(*TensorImpl::of(member).record) != nullptr)
    return;
  fail(
      "the module called at {} spans several ranks, but its parameter '{}' is each rank's own; add "
      "or replace a layer before replicate() or shard(), or replicate that layer too",
      to_string(where), name);
}

bool are_equal(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  const Tensor other = detach(b).to(a.device()).to(a.dtype());
  return all(equal(a, other) | (not_equal(a, a) & not_equal(other, other))).item<bool>();
}

/// A file may give a tied variable under only one of its names, but not two values for it.
void complete_tied(const NamedTensors& members, NamedTensors& given) {
  std::map<const TensorImpl*, std::string> first_names;
  for (const auto& [name, variable] : members) {
    if (!given.contains(name)) continue;
    const std::string& first = first_names.emplace(&TensorImpl::of(variable), name).first->second;
    if (first != name && !are_equal(fetched(given.at(first)), fetched(given.at(name))))
      fail<InputError>("load_state_dict: '{}' and '{}' are one tied variable, and get two values",
                       first, name);
  }
  for (const auto& [name, variable] : members) {
    const auto first = first_names.find(&TensorImpl::of(variable));
    if (first != first_names.end() && !given.contains(name))
      given.add(name, Tensor(given.at(first->second)));
  }
}

}  // namespace

void (*member_watcher)(const std::vector<NamedTensors::Entry>&) = nullptr;

void Members::parameter(const std::string& name, Tensor& variable) {
  if (!variable.defined()) return;
  entries_.push_back({prefix_ + name, &variable, true, owner_});
}

void Members::buffer(const std::string& name, Tensor& variable) {
  parameter(name, variable);
  if (variable.defined()) entries_.back().is_parameter = false;
}

void Members::child(const std::string& name, Module& module) {
  const std::string outer = std::exchange(prefix_, prefix_ + name + ".");
  positions_.push_back({name, positions_[owner_].depth + 1, prefix_.size(), owner_});
  const std::size_t parent = std::exchange(owner_, modules_.size());
  modules_.push_back(&module);
  module.declare(*this);
  owner_ = parent;
  prefix_ = outer;
}

std::vector<Tensor> Members::variables() const {
  std::vector<Tensor> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), [](const Entry& entry) { return *entry.variable; });
  return each_once(all);
}

Members Module::declared() const {
  // One `declare` serves readers and writers, and only callers that are not const write.
  auto& self = const_cast<Module&>(*this);
  Members all;
  all.modules_.push_back(&self);
  self.declare(all);
  if (member_watcher != nullptr) {
    std::vector<NamedTensors::Entry> named;
    named.reserve(all.entries_.size());
    for (const Members::Entry& entry : all.entries_)
      named.emplace_back(entry.name, *entry.variable);
    member_watcher(named);
  }
  return all;
}

Members Module::members() const {
  Members all = declared();
  for (const Members::Entry& entry : all.entries_)
    leaf_of("member '" + entry.name + "'", *entry.variable);
  return all;
}

Tensor Module::operator()(const Operand& x) {
  return call([&] { return forward(x); }, x.where());
}

Tensor Module::forward(const Tensor& /*x*/) {
  fail("the module called at {} has no forward(const Tensor&); override it, or use another method",
       to_string(caller()));
}

void Module::run_call(const std::function<void()>& body, Source where) {
  Context::Active& active = context().active;
  if (active.module == this) return body();  // one of its methods uses another
  const bool is_outermost = active.module == nullptr;
  const Scoped innermost(active.module, this);
  const Scoped outermost(active.outermost_module, is_outermost ? this : active.outermost_module);
  const Scoped line(active.module_caller, where);
  if (!is_outermost && Recording::is_on() && !std::atomic_ref(was_looked_up_).exchange(true))
    mark_if_undeclared(*active.outermost_module);
  const bool checks = group_.size() > 1 && !active.has_checked_placements;
  const Scoped checked(active.has_checked_placements, checks || active.has_checked_placements);
  if (checks) check_replica(where);
  const Span span(is_outermost ? "forward" : barrier_ != 0 ? "block" : "");
  if (active.observer != nullptr) active.observer->entered(described(where));
  const OnExit leave([&] {
    if (active.observer != nullptr) active.observer->left();
  });
  unit_ ? UnshardScope::during(*unit_, where, body) : body();
}

/// The next backward pass compares the modes in which the ranks last called this module.
void Module::check_replica(Source where) const {
  const Members all = declared();
  std::int64_t first_slot = -1;
  for (const Members::Entry& entry : all.entries_) {
    check_placed(entry.name, *entry.variable, where);
    if (first_slot < 0 && entry.variable->is_variable())
      first_slot = TensorImpl::of(*entry.variable).record->variable->placement.slot;
  }
  std::string modes;
  for (const Module* module : all.modules_) modes += module->is_training_ ? 't' : 'e';
  const std::uint64_t key = key_of("modes", first_slot, modes.size(), Recording::is_on());
  GroupChecks& checks = *dist::GroupImpl::of(group_)->checks;
  const std::lock_guard lock(checks.mutex);
  checks.modes[key] = {.what = "the mode of the module called at " + to_string(where),
                       .remedy = "call train() or eval() on every rank",
                       .key = key,
                       .exact = key_of(modes)};
}

dist::Group Module::batch_group() const {
  const std::shared_ptr<dist::GroupImpl> original = original_group_.lock();
  return original && !original->has_left() ? dist::GroupImpl::group(original) : group_;
}

/// With a record of its own, a call's all-gather is on the tape of every rank that uses the result.
void Module::mark_output(Tensor& output) {
  if (output.defined()) output = reshape({output, caller()}, output.shape());
}

void Module::mark_if_undeclared(Module& outermost) {
  const Members own = declared();
  if (own.entries_.empty()) return;
  const Members all = outermost.declared();
  if (std::ranges::find(all.modules_, this) != all.modules_.end()) return;
  for (const Members::Entry& entry : own.entries_) {
    if (entry.variable->is_variable())
      TensorImpl::of(*entry.variable).record->variable->is_undeclared = true;
  }
}

Source Module::caller() { return context().active.module_caller; }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> variables;
  for (const auto& [name, variable] : named_parameters()) variables.push_back(variable);
  return each_once(variables);
}

NamedTensors Module::named_parameters() const {
  NamedTensors named;
  for (const Members::Entry& entry : members().entries_) {
    if (entry.is_parameter) named.add(entry.name, *entry.variable);
  }
  return named;
}

NamedTensors Module::named_buffers() const {
  NamedTensors named;
  for (const Members::Entry& entry : members().entries_) {
    if (!entry.is_parameter) named.add(entry.name, *entry.variable);
  }
  return named;
}

std::vector<Module*> Module::modules() { return members().modules_; }

NamedTensors Module::state_dict() const { return fetched(lazy_state_dict()); }

NamedTensors Module::lazy_state_dict() const {
  NamedTensors state;
  for (const Members::Entry& entry : members().entries_)
    state.add(entry.name, lazily_saved(*entry.variable));
  return state;
}

void Module::load_state_dict(const NamedTensors& state) { load_state_dict(state, {}); }

LoadReport Module::load_state_dict(const NamedTensors& state, const LoadOptions& options) {
  NamedTensors given;
  for (const auto& [name, value] : state)
    given.add(
        name.starts_with(options.strip_prefix) ? name.substr(options.strip_prefix.size()) : name,
        value);
  const Members all = members();
  NamedTensors variables;
  NamedTensors expected;
  for (const Members::Entry& entry : all.entries_) {
    variables.add(entry.name, *entry.variable);
    expected.add(entry.name, saved_zeros(*entry.variable));
  }
  complete_tied(variables, given);
  Differences differences(expected, given);
  LoadReport report;
  if (!options.strict && differences.missing.size() < all.entries_.size()) {
    std::swap(report.missing, differences.missing);
    std::swap(report.unexpected, differences.unexpected);
  }
  differences.refuse("load_state_dict");
  if (group_.size() > 1) restart_checks();  // the ranks may have read different files
  for (const Members::Entry& entry : all.entries_) {
    if (given.contains(entry.name))
      assign(*entry.variable, as_loaded(*entry.variable, given.at(entry.name)));
  }
  return report;
}

void Module::convert(const std::function<Tensor(const Tensor&)>& conversion) {
  for (const Members::Entry& entry : members().entries_) {
    const Tensor& variable = *entry.variable;
    const Tensor converted = conversion(detach(stored_part(variable)));
    if (converted.dtype() == variable.dtype() && converted.device() == variable.device()) continue;
    replace_array(part_to_write(variable), array_of(converted));
    if (!is_sharded(variable)) continue;
    const Dims order = TensorImpl::of(variable).value.memory_order();
    replace_array(
        variable,
        Array::empty(variable.shape(), order, converted.dtype(), converted.device()).meta());
  }
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("Module::to: needs a floating-point dtype, got {}", dtype);
  convert([&](const Tensor& x) { return is_floating(x.dtype()) ? x.to(dtype) : x; });
}

void Module::to(Device device) {
  convert([&](const Tensor& x) { return x.to(device); });
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the variables
void Module::freeze(bool frozen) {
  for (const Tensor& parameter : parameters()) set_trainable(parameter, !frozen);
}

void Module::train(bool on) {
  for (Module* module : modules()) module->is_training_ = on;
}

std::unique_ptr<Module> Module::make_blank() const {
  fail("clone: a module inside this one cannot be cloned; derive it from nn::Cloneable");
}

std::unique_ptr<Module> Module::blank_of(const Module& original) {
  std::unique_ptr<Module> blank = original.make_blank();
  if (const Module& built = *blank; typeid(built) != typeid(original)) {
    fail(
        "clone: a module derives from a cloneable one, and its clone would be only that; derive it "
        "from nn::Cloneable, and hold the other as a child");
  }
  return blank;
}

std::unique_ptr<Module> Module::copy_of(const Module& original) {
  const SeedScope scope(0);  // the blank's random weights must not move the program's sequence
  std::unique_ptr<Module> copy = blank_of(original);
  const Members from = original.members();
  const Members to = copy->members();
  const auto same_name = [](const auto& a, const auto& b) { return a.name == b.name; };
  if (from.modules_.size() != to.modules_.size() ||
      !std::equal(from.entries_.begin(), from.entries_.end(), to.entries_.begin(),
                  to.entries_.end(), same_name)) {
    fail("clone: blank() built a module with other members than the original's");
  }

  std::map<const TensorImpl*, Tensor> copies;
  for (std::size_t i = 0; i < from.entries_.size(); ++i) {
    const Tensor& source = *from.entries_[i].variable;
    Tensor& twin = copies[&TensorImpl::of(source)];
    if (!twin.defined()) {
      const VariableOptions options{.trainable = source.is_tracked()};
      const ShardSpec* partition = partition_of(source);
      twin = partition != nullptr ? part_variable(array_of(value_of(source)), *partition, options)
                                  : variable(value_of(source), options);
      if (new_parameter_hook() && from.entries_[i].is_parameter && !options.trainable)
        new_parameter_hook()(twin);  // which sees only trainable variables by itself
    }
    *to.entries_[i].variable = twin;
  }
  for (std::size_t i = 0; i < from.modules_.size(); ++i) {
    to.modules_[i]->is_training_ = from.modules_[i]->is_training_;
    to.modules_[i]->original_group_ = dist::GroupImpl::of(from.modules_[i]->batch_group());
    to.modules_[i]->barrier_ = from.modules_[i]->barrier_;
  }
  return copy;
}

}  // namespace weft::nn
