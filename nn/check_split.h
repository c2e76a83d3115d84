// The split check: it runs a program's own step whole and split, and compares the results.
#pragma once

#include <weft/autograd/gradients.h>
#include <weft/nn/module.h>

#include <optional>

namespace weft::nn {

/// One rank's inputs in one of the two runs.
struct Portion {
  dist::Group group;
  /// This rank's rows of the whole batch, which a `SampleScope` needs.
  dist::Share rows;
  /// Those rows of each of the batch's tensors.
  std::vector<Tensor> batch;
  /// That of `SplitOptions` in the split run, and empty in the whole one.
  std::optional<std::int64_t> micro_batch;
};

/// How `check_split` splits the work, and the largest relative error that passes.
struct SplitOptions {
  /// Each rank's number of rows. By default they are unequal, which reveals more bugs.
  std::vector<std::int64_t> shares = {};
  /// False gives every rank all the rows, as tensor parallelism needs.
  bool splits_batch = true;
  /// Whether the model is sharded (FSDP), and not replicated (DDP).
  bool shard = false;
  /// A size that the step gets in its `Portion`, to pass to `in_micro_batches`.
  std::optional<std::int64_t> micro_batch = {};
  double tolerance = 1e-10;
  /// Whether the step gets the batch as global tensors, and not as this rank's rows.
  bool global = false;
};

/// What `check_split` found. It is the same on every rank.
struct SplitCheck {
  /// The relative error: the largest difference on any rank, over the largest magnitude of the
  /// gradient, or of the state if that is what differs.
  double gap = 0;
  /// The first variable that differs by more than the tolerance, or empty if none does.
  std::string first_difference;
  /// Whether the gradients agree, and it is a buffer or a weight that differs after the step.
  bool is_in_state = false;

  /// Whether weft's own checks refused the split run. `first_difference` then has their message.
  bool is_refused = false;

  bool passed() const { return first_difference.empty(); }
};

WEFT_API std::ostream& operator<<(std::ostream& out, const SplitCheck& check);

/// Runs `step` in f64 twice, from the same weights: on the whole batch in this process alone, and
/// then split over the group. It compares the gradients, also of variables outside the model, and
/// the model's state after the step. In the first run a collective on any other group than the
/// `Portion`'s is an error. It is a collective, and uses rank 0's batch, on that batch's device.
WEFT_API SplitCheck check_split(
    const std::function<std::unique_ptr<Module>(const dist::Group&)>& build,
    const std::function<Gradients(Module&, const Portion&)>& step, const std::vector<Tensor>& batch,
    const dist::Group& group, const SplitOptions& options = {});

/// The same for a `build(group)` that returns a model by value. `step` gets it with its own type.
template <class Build, class Step, class Model = std::invoke_result_t<Build, const dist::Group&>>
  requires std::derived_from<Model, Module>
SplitCheck check_split(const Build& build, const Step& step, const std::vector<Tensor>& batch,
                       const dist::Group& group, const SplitOptions& options = {}) {
  return check_split(
      [&](const dist::Group& ranks) { return std::unique_ptr<Module>(new Model(build(ranks))); },
      [&](Module& model, const Portion& portion) {
        return step(static_cast<Model&>(model), portion);
      },
      batch, group, options);
}

}  // namespace weft::nn
