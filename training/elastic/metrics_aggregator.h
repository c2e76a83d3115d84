// The messages that elastic workers send to their launcher, and how it merges them step by step.
#pragma once

#include "dist/elastic/message.h"
#include "training/run/metrics.h"

namespace weft::training {

/// A later message about the same step replaces this one, but keeps its report.
dist::Message step_message(const StepRecord& record);
/// A worker's state for a checkpoint. It is the worker's last message about that step.
dist::Message state_message(std::int64_t step, const NamedTensors& state);

/// One step of all the workers.
struct MergedStep {
  /// The workers' numbers are averaged, except that a round's wait is the longest.
  StepRecord record;
  /// Empty if a member took the step before it had the order to send its state.
  std::vector<NamedTensors> states = {};
};

class MetricsAggregator {
 public:
  /// Workers send their states without an order every so many steps, or never if that is 0.
  explicit MetricsAggregator(std::int64_t checkpoint_every = 0)
      : checkpoint_every_(checkpoint_every) {}
  void add(int worker, const dist::Message& message);
  /// The last step that any worker has reported.
  std::int64_t furthest() const { return furthest_; }

  /// The last step about which these workers will send nothing more.
  std::int64_t last_complete(const std::vector<int>& members) const;
  /// Removes and returns the earliest step, unless it is after `last`.
  std::optional<MergedStep> take(std::int64_t last, const std::vector<int>& members);

 private:
  struct Entry : StepRecord {
    std::string state;
  };

  std::int64_t checkpoint_every_;
  std::map<std::int64_t, std::map<int, Entry>> entries_;  // by step, and then by worker
  std::map<int, std::int64_t> last_complete_;
  std::int64_t furthest_ = 0;
};

}  // namespace weft::training
