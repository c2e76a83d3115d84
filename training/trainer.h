#pragma once

#include <weft/autograd/readback.h>
#include <weft/datasets/images.h>
#include <weft/io/checkpoint.h>
#include <weft/optim/local_sgd.h>
#include <weft/optim/schedules.h>
#include <weft/tensor/error.h>
#include <weft/training/method.h>

#include <deque>

namespace weft::detail {
class BatchSource;
class FrozenTeacher;
class Optimization;
class StepGraph;
}  // namespace weft::detail

namespace weft::training {

/// Measures of representation collapse, from the embeddings' directions.
struct EmbeddingHealth {
  /// The root mean square distance of the unit vectors from their mean: from 0, for one point,
  /// to 1.
  double spread;
  /// Roughly how many directions the embeddings vary along.
  double effective_rank;
};

/// Where the host's time went, in seconds. A GPU runs asynchronously, behind the host.
/// They are 0 for a step that a CUDA graph replays.
struct StepTimes {
  double views = 0;  ///< including the wait for the loader
  double forward = 0;
  double backward = 0;
  double update = 0;
};

/// One step's numbers. All but the last two are the same on every rank, or under DiLoCo on every
/// rank of a worker.
struct StepReport {
  std::int64_t step;   ///< from 1
  std::int64_t epoch;  ///< from 1
  double loss;
  double grad_norm;
  double lr;
  /// In bf16 or under DiLoCo: the gradient was not finite, so no weight has changed.
  bool skipped = false;
  /// Measured on up to 256 images, at steps 1, 11, 21 and so on, and at the last.
  std::optional<EmbeddingHealth> embeddings = {};
  StepTimes times = {};
  /// This rank's images that could not be read, and were replaced by others.
  std::vector<datasets::Unreadable> unreadable = {};
};

/// The loss, the gradient or the weights are no longer finite. Every rank throws it at once.
class WEFT_API Diverged : public Error {
 public:
  using Error::Error;
};

/// Self-supervised training of an image encoder, a step at a time. It is given no labels.
/// However many ranks share the batch, it follows the path of a single process, unless its
/// settings ask for DiLoCo. A teacher's features that are needed only once are computed in the
/// first step, and kept in a temporary file.
class WEFT_API Trainer {
 public:
  /// Every rank passes all the images. Images in a tensor are kept on the device, and others are
  /// read by a `Loader`. Settings that cannot be used are an `InputError`.
  Trainer(const datasets::Images& images, Settings settings, dist::Group group = {});
  /// For u8 [n, channels, height, width]. Here even colour images default to plain views and
  /// their own statistics.
  Trainer(const Tensor& images, Settings settings, dist::Group group = {});
  /// For DiLoCo, among workers that the program has made itself.
  Trainer(const dist::Workers& workers, const datasets::Images& images, Settings settings);

  /// The length of the whole run.
  std::int64_t steps() const { return steps_; }
  std::int64_t steps_done() const { return step_; }
  bool is_done() const { return step_ >= steps_; }

  /// Takes one step. Throws `Diverged`, before the optimizer changes a weight, if the loss or the
  /// gradient is not finite. In bf16 it skips a step whose loss is finite, unless that happens 100
  /// times in a row.
  StepReport step();
  /// Takes that many steps, and calls `report` for each. On a GPU this is the fast way: a step's
  /// report comes when the next two have been started, so the device never waits for the host. It
  /// throws as `step` does, and the steps that were started after one whose loss is not finite, or
  /// outside bf16 whose gradient is not, change no weight. Inside `report` the weights may already
  /// be those of a later step, so take `encoder` between calls.
  void run(std::int64_t steps, const std::function<void(const StepReport&)>& report);

  // Under DiLoCo a worker that has diverged skips its steps until the next round, and `Diverged` is
  // thrown once all have. An elastic worker that has had to catch up returns from `run` at once,
  // with the others' `steps_done`.

  /// The steps until the workers next synchronize, or without DiLoCo all that are left.
  std::int64_t steps_alone() const;
  /// DiLoCo's rounds that have ended in the last call of `run`.
  const std::vector<optim::Round>& rounds() const { return rounds_; }

  /// The method, the optimizer, and the position in the schedule and the data. It is a collective,
  /// to be called between calls of `run`. Throws `Diverged` rather than save a weight that is not
  /// finite.
  io::Checkpoint checkpoint() const;
  /// Resumes from a checkpoint, which every rank passes. The images and the settings must be those
  /// that made it, except for how the work is split.
  void resume(const io::Checkpoint& checkpoint);

  /// A copy of the encoder, or with `save_teacher` the teacher's, in evaluation mode and ready to
  /// use on this rank alone. Its batch norms have the statistics of up to 10,000 training images
  /// without augmentation, or 2,000 if they are larger than 64 × 64. It is on the device that the
  /// settings name, or else on that of the images that were passed. While the model is sharded,
  /// which is until the last step is done, this is a collective.
  nn::Sequential encoder() const;
  /// What the encoder's inputs must be normalised with.
  const datasets::PixelStatistics& statistics() const { return statistics_; }
  /// The settings, with all defaults and options filled in.
  const Settings& settings() const { return settings_; }
  /// The encoder, the heads and the method's state, as they are being trained.
  const Method& method() const { return *method_; }

 private:
  friend class detail::FrozenTeacher;

  struct PendingStep {
    Readback numbers;
    StepTimes times;
    std::vector<datasets::Unreadable> unreadable;
  };

  Trainer(const datasets::Images& images, Settings settings, dist::Group group,
          std::optional<dist::Workers> workers);

  Step next_step(std::vector<datasets::Unreadable>& unreadable);
  void make_views_global(Step& step) const;
  dist::Share rows_in_group() const;
  bool is_measured(std::int64_t number) const;
  Tensor compute_step(StepTimes& times, std::vector<datasets::Unreadable>& unreadable);
  PendingStep queue_step(bool ends_run);
  StepReport finish_step();
  bool synchronize_workers();
  void adopt_membership();
  void continue_from(std::int64_t step);
  void check_finite(const char* owner, const NamedTensors& state) const;

  Settings settings_;
  std::optional<dist::Workers> workers_;
  dist::Group group_;  // under DiLoCo, this worker's ranks
  std::int64_t steps_;
  dist::Share rows_;
  std::int64_t batch_;               // the images of a step, in `group_`
  std::int64_t step_ = 0;            // the steps that have been reported
  std::deque<PendingStep> pending_;  // those that have been started since
  std::int64_t skips_in_a_row_ = 0;
  // The sequence behind a method's `rand`. It starts far after the draws of the initial weights.
  std::uint64_t method_seed_ = settings_.seed;
  std::uint64_t method_drawn_ = std::uint64_t{1} << 62;
  Device encoder_device_;
  Device device_;
  datasets::Images images_;
  datasets::PixelStatistics statistics_;
  std::shared_ptr<detail::FrozenTeacher> teacher_;
  std::unique_ptr<Method> method_;
  std::shared_ptr<detail::Optimization> optimization_;
  std::optional<optim::DiLoCo> diloco_;
  std::vector<optim::Round> rounds_;
  bool is_left_out_ = false;                 // until the next round
  std::optional<nn::Sequential> unsharded_;  // the encoder, once a sharded run is done
  std::shared_ptr<detail::BatchSource> batches_;
  // The steps so far, or NaN once one has diverged. It is on the device, so a step uploads nothing.
  Tensor step_counter_;
  std::shared_ptr<detail::StepGraph> graph_;
};

}  // namespace weft::training
