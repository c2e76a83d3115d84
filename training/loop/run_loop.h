// The run loop of `weft train`, and the interface of the strategies that split its work.
//
//   --parallel         strategy         file                  stages that the process runs
//   replicate, shard   FixedRanks       fixed_ranks.cpp       open, cache_teacher, take_steps,
//   finish diloco, fixed      FixedRanks       fixed_ranks.cpp       open, take_steps, finish
//   diloco, elastic    ElasticWorker    elastic/worker.cpp    take_steps
//     their launcher                    elastic/launcher.cpp  open, finish
#pragma once

#include "training/loop/stopwatch.h"
#include "training/run/run_log.h"

namespace weft::training {

/// What happens after an interval, which is the steps of one call of `Trainer::run`.
struct Decision {
  bool saves = false;
  int signal = 0;           ///< unless 0, the run stops
  std::int64_t stride = 1;  ///< the most steps in the next interval
};

/// What differs between the ways to split a run. Every rank makes each call.
class Strategy {
 public:
  virtual ~Strategy() = default;

  /// Called as soon as a step has been taken, before any DiLoCo round that follows it.
  virtual void log_step(StepRecord record, bool ends_interval) = 0;
  /// Gets the record of an interval's last step again, now with its rounds and its kNN score.
  virtual void log_interval(StepRecord record) = 0;
  /// Signals and clocks differ between ranks, so this turns their proposals into one decision.
  virtual Decision agree(Decision own) = 0;
  virtual void save(const io::Checkpoint& checkpoint) = 0;
  /// Called once the steps are done or a signal has ended them. It may throw `Stopped`.
  virtual void end(int signal) = 0;
};

/// One process's part in a run. Every rank of `group` calls the same functions.
struct Run {
  // The stages, in their order.

  /// Rank 0 takes the run's folder and starts the log. When resuming, every rank first passes the
  /// last checkpoint to `restore`.
  void open(const Summary& summary, const std::function<void(const io::Checkpoint&)>& restore);
  /// Computes the features of the trainer's teacher, if it needs them only once.
  void cache_teacher(const Trainer& trainer);
  /// `model_group` has the ranks that share this one's weights, which under DiLoCo is its worker.
  void take_steps(Trainer& trainer, const dist::Group& model_group, Strategy& strategy);
  /// Saves and scores the encoder, and writes the report.
  void finish(const Trainer& trainer);
  /// Calls `stages`, and writes any error that they throw to the summary.
  void recording_errors(const std::function<void()>& stages);

  // For the stages and the strategies.

  Device device() const;
  Scorer scorer(const dist::Group& ranks);
  std::vector<std::int64_t> max_over_ranks(const std::vector<std::int64_t>& own) const;
  void share_unreadable();
  /// The steps between kNN scores, or 0 for none.
  std::int64_t steps_between_scores() const;
  /// The kNN score of the encoder as it is now, which with --keep-best may be saved.
  std::optional<double> score_now(const Trainer& trainer, const dist::Group& model_group);
  /// By the clock, which applies without --checkpoint-every.
  bool is_checkpoint_due() const;
  void save(const io::Checkpoint& checkpoint);
  [[noreturn]] void stop(int signal, std::int64_t saved_step) const;
  /// Adds a lap of `clock` to the summary's seconds for that activity.
  void spent(const char* activity);

  const RunOptions& options;
  const RunData& data;
  Settings settings;  ///< the trainer's
  dist::Group group;
  Stopwatch clock = {};
  Stopwatch since_checkpoint = {};
  UnreadableImages unreadable = {};
  // Only rank 0 has these, once the run is open.
  std::optional<RunFolder> folder = {};
  std::optional<RunLog> log = {};
};

}  // namespace weft::training
