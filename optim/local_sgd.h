// Local SGD and DiLoCo, for training over slow links. The workers start from the same outer
// parameters, called the anchor, and each takes many steps alone with an inner optimizer. In a
// round they average their pseudo-gradients (the anchor minus their own weights), the anchor takes
// an outer step, and they continue from it.
//
// The result differs from one process's on the whole batch, unless a round follows every step.
#pragma once

#include <weft/dist/workers.h>
#include <weft/nn/module.h>
#include <weft/optim/optimizer.h>

namespace weft::detail {
class Rounds;
}

namespace weft::optim {

/// When the workers of `LocalSGD` or `DiLoCo` synchronise, and what they send.
struct RoundOptions {
  /// The inner steps from one round to the next, or with fragments to the same fragment's next.
  std::int64_t sync_every = 50;
  /// The inner steps of the whole run. If it is set, all workers end with the same model: fragments
  /// that are not due for an outer step after the last inner step are averaged.
  std::optional<std::int64_t> steps = {};

  /// Streaming DiLoCo: the variables form this many fragments of similar size, which take turns.
  std::int64_t fragments = 1;
  /// The inner steps that are taken while a round is under way: at most `sync_every / fragments`.
  std::int64_t delay = 0;
  /// After a round, weights = blend · weights + (1 - blend) · anchor. By default it is 0, or 0.5
  /// with a delay.
  std::optional<double> blend = {};
  /// Whether pseudo-gradients travel as bf16. Small buffers, such as running statistics, never do.
  bool send_bf16 = false;

  /// Keeps the anchor and the outer optimizer's state in the host's memory, and not in the GPU's.
  bool anchor_on_host = false;
  /// Variables that each worker keeps to itself, such as a queue of samples.
  std::vector<Tensor> except = {};
};

/// A round that has been committed.
struct Round {
  std::int64_t number;  ///< from 1
  std::int64_t step;    ///< the round began after this step
  /// The workers that took part, and those of them whose values were not finite, and did not count.
  std::vector<int> members;
  std::vector<int> left_out;
  /// The total of this worker's ranks.
  std::int64_t bytes_sent;
  /// How long it kept this worker from its steps.
  double seconds_waited;
};

/// No worker had finite values in a round. All throw it, and the anchor is as it was.
class WEFT_API AllDiverged : public Error {
 public:
  using Error::Error;
};

/// Makes an optimizer for the anchors of the trainable variables.
using OuterOptimizer = std::function<std::unique_ptr<Optimizer>(const std::vector<Tensor>&)>;

/// SGD with Nesterov momentum, by default as in the DiLoCo paper.
WEFT_API OuterOptimizer nesterov(double lr = 0.7, double momentum = 0.9);

/// Local SGD: workers step alone, and in each round take the mean of their weights, weighted by the
/// samples that each has seen. The result differs from one process's on the whole batch.
///
/// Make it once the model is on its device, and replicated or sharded over `workers.group()`. That
/// is a collective, after which all have the first worker's state, or that of a job under way: so
/// count steps with `steps_done`. `inner` must outlive it.
class WEFT_API LocalSGD {
 public:
  /// For the parameters and the buffers.
  LocalSGD(const nn::Module& model, Optimizer& inner, const dist::Workers& workers,
           const RoundOptions& options = {});
  LocalSGD(const std::vector<Tensor>& variables, Optimizer& inner, const dist::Workers& workers,
           const RoundOptions& options = {});
  LocalSGD(LocalSGD&&) noexcept;
  LocalSGD& operator=(LocalSGD&&) noexcept;
  virtual ~LocalSGD();

  /// The inner optimizer's step, and then `advance`.
  std::vector<Round> step(const Gradients& gradients, double samples = 1,
                          Source where = Source::current());
  /// Counts an inner step, in which this rank saw `samples` samples, and runs the rounds that are
  /// due. Returns those that have ended.
  ///
  /// A worker whose values are not finite is left out, and continues from the anchor. One that
  /// the others have dropped takes their state, so its `steps_done` jumps.
  std::vector<Round> advance(double samples = 1);
  /// Makes the next round treat this worker as if its values were not finite.
  void leave_out();

  /// The inner steps so far, with those that came with a state that was loaded or taken over.
  std::int64_t steps_done() const;
  /// The calls of `advance` up to and including the next one that starts or ends a round.
  std::int64_t steps_alone() const;
  /// The variable's value after its last round. It is a collective of the worker's ranks.
  Tensor anchor(const Tensor& variable) const;

  /// All that this worker needs to resume: its variables, the inner optimizer's state and a round
  /// under way, and then, under names that start with "outer.", what all workers share. It is
  /// whole, and so a collective of the worker's ranks.
  NamedTensors state_dict() const;
  /// Every worker loads one of the same step: its own, or another's.
  void load_state_dict(const NamedTensors& state);

 protected:
  LocalSGD(const NamedTensors& variables, Optimizer& inner, const dist::Workers& workers,
           const RoundOptions& options, const OuterOptimizer& outer);
  Optimizer& outer_optimizer();

 private:
  std::unique_ptr<detail::Rounds> rounds_;
};

/// DiLoCo (Douillard et al., 2023): `LocalSGD` in which the trainable variables' outer step is an
/// optimizer's. Its gradient is the workers' mean of the anchor minus their own weights.
/// Buffers and frozen parameters, such as a teacher's, are averaged.
class WEFT_API DiLoCo : public LocalSGD {
 public:
  DiLoCo(const nn::Module& model, Optimizer& inner, const dist::Workers& workers,
         const RoundOptions& options = {}, const OuterOptimizer& outer = nesterov());
  DiLoCo(const std::vector<Tensor>& variables, Optimizer& inner, const dist::Workers& workers,
         const RoundOptions& options = {}, const OuterOptimizer& outer = nesterov());

  /// For a schedule, which every worker must follow alike.
  Optimizer& outer() { return outer_optimizer(); }
};

}  // namespace weft::optim
