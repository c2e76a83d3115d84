// Training over slow links. Each worker takes many steps alone with an inner optimizer. In a round,
// the workers then average their pseudo-gradients, which are the anchor that they all started from
// less their own weights; the anchor takes an outer step; and they go on from there.
//
// This is other mathematics than one process's on the whole batch, unless rounds follow every step.
#pragma once

#include <weft/dist/workers.h>
#include <weft/nn/module.h>
#include <weft/optim/optimizer.h>

namespace weft::optim {

/// When the workers of `LocalSGD` or `DiLoCo` meet, and what they send.
struct RoundOptions {
  /// The inner steps from one round to the next, or with fragments to the same fragment's next.
  std::int64_t sync_every = 50;
  /// Those of the whole run. If it is set, all workers end the last with one model: what is not due
  /// for an outer step then is averaged.
  std::optional<std::int64_t> steps = {};

  /// The variables are dealt into so many fragments of about one size, whose rounds take turns.
  std::int64_t fragments = 1;
  /// The inner steps that are taken while a round is under way: at most `sync_every / fragments`.
  std::int64_t delay = 0;
  /// The share of its own weights that a worker keeps after a round, beside the new anchor's. By
  /// default it is 0, and with a delay 0.5.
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
  std::int64_t step;    ///< after which it began
  /// The workers that took part, and those of them whose values were not finite, and did not count.
  std::vector<int> members;
  std::vector<int> left_out;
  /// By this worker's ranks together.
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

/// SGD with Nesterov's momentum, by default as in the DiLoCo paper.
WEFT_API OuterOptimizer nesterov(double lr = 0.7, double momentum = 0.9);

/// Workers step alone, and in each round take the mean of their weights, weighted by the samples
/// that each has seen. That is other mathematics than one process's on the whole batch.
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
  /// Counts an inner step, in which this rank saw so many samples, and holds the rounds that are
  /// due. Returns those that have ended.
  ///
  /// A worker whose values are not finite is left out, and goes on from the anchor. One that the
  /// others have gone on without takes their state, so its `steps_done` jumps.
  std::vector<Round> advance(double samples = 1);
  /// Has the next round treat this worker as if its values were not finite.
  void leave_out();

  /// The inner steps so far, with those that came with a state that was loaded or taken over.
  std::int64_t steps_done() const;
  /// The calls of `advance` up to and including the next one that starts or ends a round.
  std::int64_t steps_alone() const;
  /// The variable's value after its last round. It is a collective of the worker's ranks.
  Tensor anchor(const Tensor& variable) const;

  /// All that this worker needs to go on: its variables, the inner optimizer's state and a round
  /// under way, and then, under names that start with "outer.", what all workers have alike. It is
  /// whole, and so a collective of the worker's ranks.
  NamedTensors state_dict() const;
  /// Every worker loads one of the same step: its own, or another's.
  void load_state_dict(const NamedTensors& state);

 protected:
  LocalSGD(const NamedTensors& variables, Optimizer& inner, const dist::Workers& workers,
           const RoundOptions& options, const OuterOptimizer& outer);
  Optimizer& outer_optimizer();

 private:
  std::unique_ptr<class Rounds> rounds_;
};

/// DiLoCo (Douillard et al., 2023): `LocalSGD` in which the trainable variables' outer step is an
/// optimizer's. Its gradient is the workers' mean of the anchor, which they all started from, less
/// their own weights. Buffers and frozen parameters, such as a teacher's, are averaged.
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
