// The part of `weft run --verify` that runs inside the program, around each optimizer step.
//
// The reference run saves each step's tensors, and the other runs measure theirs against those.
// They then step with the reference's gradient. So rounding does not compound, though Adam makes a
// whole update of the noise in a gradient that should be zero, and the updates must agree closely.
#include <unistd.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/placements.h>
#include <weft/io/safetensors.h>

#include <cmath>
#include <iostream>

#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "dist/launch/verified_run.h"
#include "inspect/verify/member_names.h"
#include "inspect/verify/tolerances.h"
#include "nn/member_watcher.h"
#include "optim/step_watcher.h"

namespace weft::inspect {
namespace {

/// One whole tensor of a step, on the CPU.
struct Item {
  Quantity quantity;
  std::string key;
  std::string name;
  Tensor value;

  std::string stored_name() const { return fmt::format("{}/{}", static_cast<int>(quantity), key); }
};

struct Step {
  int optimizer;
  Precision precision;
  std::vector<Tensor> parameters;
  std::vector<Item> items = {};
  NamedTensors reference = {};
  std::string mismatch = {};  ///< why it cannot be compared with the reference
  bool is_last = false;

  /// Each parameter has one item of these, in their order.
  std::vector<Item> items_of(Quantity quantity) const {
    std::vector<Item> some = items;
    std::erase_if(some, [&](const Item& item) { return item.quantity != quantity; });
    return some;
  }
};

Tensor whole_value(const Tensor& variable) {
  return as_saved(variable, value_of(variable)).to(Device::cpu());
}

double norm_of(const Tensor& x) {
  return x.size() == 0 ? 0 : std::sqrt(sum(square(x.to(DType::f64))).item<double>());
}

double norm_of(const std::vector<Item>& items) {
  double total = 0;
  for (const Item& item : items) total = std::hypot(total, norm_of(item.value));
  return total;
}

/// Of its finite elements. A buffer may hold others, as a mask does.
double size_of(const Tensor& x) {
  const Tensor wide = x.to(DType::f64);
  return norm_of(where(is_finite(wide), wide, 0));
}

double distance(const Tensor& x, const Tensor& y) {
  const Tensor a = x.to(DType::f64);
  const Tensor b = y.to(DType::f64);
  return norm_of(where(equal(a, b) | (not_equal(a, a) & not_equal(b, b)), 0, a - b));
}

Precision precision_of(const optim::WatchedStep& step) {
  if (GradientTable::of(step.gradients).is_mixed) return Precision::bf16;
  const auto is_f64 = [](const Tensor& x) {
    return x.dtype() == DType::f64 || !is_floating(x.dtype());
  };
  return std::ranges::all_of(step.parameters, is_f64) ? Precision::f64 : Precision::f32;
}

/// How far each of the step's tensors is from the reference's.
std::vector<Measurement> measured(const Step& step, int number) {
  const Measurement blank{number, step.optimizer, Quantity::structure, step.precision,
                          "",     step.mismatch};
  if (!step.mismatch.empty()) return {blank};
  std::vector<Measurement> all;
  std::map<Quantity, double> totals;
  std::map<std::string, double> weight_sizes;
  for (const Item& item : step.items) {
    if (!step.reference.contains(item.stored_name())) continue;
    const Tensor expected = step.reference.at(item.stored_name());
    Measurement& m = all.emplace_back(blank);
    m.quantity = item.quantity;
    m.key = item.key;
    m.name = item.name;
    m.difference = distance(item.value, expected);
    m.size = size_of(expected);
    m.elements = expected.size();
    if (expected.dtype() == DType::bf16) m.precision = Precision::bf16;
    if (is_floating(expected.dtype())) totals[m.quantity] = std::hypot(totals[m.quantity], m.size);
    if (m.quantity == Quantity::weights) weight_sizes[m.key] = m.size;
  }
  for (Measurement& m : all)
    m.total = m.quantity == Quantity::update ? weight_sizes[m.key] : totals[m.quantity];
  return all;
}

/// Puts the reference's values in place of this run's gradients.
void adopt_gradients(const Step& step, Gradients& gradients) {
  GradientTable table = GradientTable::of(gradients);
  const std::vector<Item> items = step.items_of(Quantity::gradient);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Tensor& parameter = step.parameters[i];
    if (!gradients.contains(parameter)) continue;
    const Tensor whole = step.reference.at(items[i].stored_name());
    GradientEntry& entry = table.entries.at(TensorImpl::of(parameter).record->number);
    const Tensor own = as_loaded(stored_part(parameter), whole);
    entry.value = constant(array_of(own.to(entry.value.device()).to(entry.value.dtype()))
                               .laid_out(array_of(entry.value).memory_order()));
    entry.factor = {};
  }
  gradients = GradientTable::make(std::move(table));
}

class Probe {
 public:
  MemberNames names;

  std::function<void()> watch(const optim::WatchedStep& watched) {
    ++progress_.steps;
    Use& use =
        optimizers_.try_emplace(&watched.optimizer, Use{static_cast<int>(optimizers_.size()) + 1})
            .first->second;
    Step step{use.number, precision_of(watched), watched.parameters};
    step.is_last = ++use.steps == steps_each_;
    add_inputs(step, watched);
    if (!is_run(reference_run)) {
      load_reference(step);
      if (step.mismatch.empty()) adopt_gradients(step, watched.gradients);
    }
    return [this, step]() mutable { finish(step); };
  }

 private:
  struct Use {
    int number;
    int steps = 0;
  };

  bool is_run(const char* name) const { return folder_.filename() == name; }

  std::filesystem::path reference_file() const {
    return folder_.parent_path() / reference_run / fmt::format("{}.safetensors", progress_.steps);
  }

  /// Adds all that the update starts from. With sharded or partitioned variables, a collective.
  void add_inputs(Step& step, const optim::WatchedStep& watched) {
    const std::string owner =
        step.optimizer == 1 ? "the optimizer" : fmt::format("optimizer {}", step.optimizer);
    step.items.push_back({Quantity::lr, "", owner, watched.lr.to(Device::cpu())});
    for (int index = 1; const Tensor& parameter : step.parameters) {
      const std::string key = std::to_string(index++);
      const Tensor weights = whole_value(parameter);
      std::string name = names.name_of(parameter);
      if (name.empty())
        name = fmt::format("parameter {} of {} (shape {})", key, owner, weights.shape());
      const Tensor gradient = watched.gradients.contains(parameter)
                                  ? detach(dist::whole_gradient(watched.gradients, parameter))
                                  : zeros_like(weights);
      step.items.push_back({Quantity::weights, key, name, weights});
      step.items.push_back({Quantity::gradient, key, name, gradient.to(Device::cpu())});
      const Record& leaf = *TensorImpl::of(parameter).record;
      stepped_.insert(leaf.number);
      progress_.shares_parameters |=
          placement_of(leaf) != nullptr || shard_spec_of(leaf) != nullptr;
    }
    for (const auto& [name, variable] : names.others_beside(step.parameters))
      step.items.push_back({Quantity::buffer, name, name, whole_value(variable)});

    const double norm = norm_of(step.items_of(Quantity::gradient));
    step.items.push_back({Quantity::gradient_norm, "", owner, tensor<double>({norm})});
    progress_.has_gradient |= norm > 0 && std::isfinite(norm);
    if (is_run(reference_run) && !std::isfinite(norm))
      fail(
          "--verify: the gradient of step {} is not finite on one rank, so there is nothing to "
          "compare with",
          progress_.steps);
  }

  void load_reference(Step& step) const {
    if (!std::filesystem::exists(reference_file())) {
      step.mismatch = "it takes a step after the last one of the run on one rank";
      step.is_last = true;
      return;
    }
    step.reference = io::load_safetensors(reference_file());
    io::Metadata expected = io::load_safetensors_metadata(reference_file());
    step.is_last = expected["is_last"] == "yes";
    for (const Item& item : step.items) {
      if (!step.reference.contains(item.stored_name())) continue;
      const Shape shape = step.reference.at(item.stored_name()).shape();
      if (shape != item.value.shape() && step.mismatch.empty())
        step.mismatch = fmt::format("{} has shape {}, and {} on one rank", item.name,
                                    item.value.shape(), shape);
    }
    if (expected["parameters"] != std::to_string(step.parameters.size())) {
      step.mismatch = fmt::format("the optimizer has {} parameters, and {} on one rank",
                                  step.parameters.size(), expected["parameters"]);
    }
  }

  /// Runs after the update.
  void finish(Step& step) {
    const std::vector<Item> before = step.items_of(Quantity::weights);
    for (std::size_t i = 0; i < before.size(); ++i) {
      step.items.push_back({Quantity::update, before[i].key, before[i].name,
                            whole_value(step.parameters[i]) - before[i].value});
    }
    if (is_run(reference_run)) {
      NamedTensors all;
      for (const Item& item : step.items) all.add(item.stored_name(), item.value);
      io::save_safetensors(reference_file(), all,
                           {{"parameters", std::to_string(step.parameters.size())},
                            {"is_last", step.is_last ? "yes" : "no"}});
    } else {
      append_measurements(folder_, rank_, measured(step, progress_.steps));
    }
    if (is_run(perturbed_run)) perturb(step);

    progress_.unstepped = static_cast<int>(std::ranges::count_if(names.all(), [&](const Tensor& x) {
      const Record& leaf = *TensorImpl::of(x).record;
      return leaf.variable->has_optimizer && leaf.variable->trainable &&
             !stepped_.contains(leaf.number);
    }));
    progress_.is_stopped = step.is_last;
    if (step.is_last) {
      std::cout.flush();
      std::fflush(nullptr);
    }
    save_progress(folder_, rank_, progress_);
    // Other ranks may still need this one's connections. The launcher ends them all together.
    if (step.is_last) {
      while (true) pause();
    }
  }

  void perturb(const Step& step) const {
    const SeedScope seed(progress_.steps);
    for (const Tensor& parameter : step.parameters) {
      if (!is_floating(parameter.dtype())) continue;
      const Tensor noise = perturbation(step.precision) * randn(parameter.shape(), like(parameter));
      assign(parameter, parameter + parameter * noise);
    }
  }

  std::filesystem::path folder_ = dist::verify_folder();
  int rank_ = dist::env_number(dist::rank_variable, 0, dist::most_ranks).value_or(0);
  int steps_each_ = dist::env_number(steps_variable, 1, 1'000'000).value_or(1);
  Progress progress_;
  std::map<const optim::Optimizer*, Use> optimizers_;
  std::set<std::uint64_t> stepped_;  // the numbers of the parameters' records
};

Probe& probe() {
  static Probe only;
  return only;
}

/// This runs when the library is loaded, so that the program needs no call of its own.
[[maybe_unused]] const bool is_watching = [] {
  if (dist::verify_folder().empty()) return false;
  nn::member_watcher = [](const auto& members) { probe().names.note(members); };
  optim::step_watcher = [](const optim::WatchedStep& step) { return probe().watch(step); };
  return true;
}();

}  // namespace
}  // namespace weft::inspect
