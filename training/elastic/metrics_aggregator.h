// What elastic workers tell their coordinator, and how that becomes one account of each step.
#pragma once

#include <weft/training/trainer.h>

#include "dist/elastic/message.h"

namespace weft::training {

/// A worker sends this as soon as it has taken a step, before any round that follows it.
dist::Message step_note(const StepReport& report, double seconds);

/// What else has followed a step.
struct StepExtras {
  std::int64_t step = 0;
  std::vector<optim::Round> rounds = {};
  double seconds = 0;  ///< of those
  std::optional<double> knn = {};
  /// For a checkpoint, unless it is empty.
  std::string state = {};
};
dist::Message sequel_note(StepExtras sequel);

/// One step of all the workers. Their numbers are averaged, but a round's wait is the longest.
struct Account {
  std::int64_t step;
  std::optional<StepReport> report = {};
  double seconds = 0;
  std::vector<optim::Round> rounds = {};
  std::optional<double> knn = {};
  /// Empty if a member that took the step had no order to send one yet.
  std::vector<NamedTensors> states = {};
};

class MetricsAggregator {
 public:
  /// Workers send their states unasked every so many steps, or with 0 never.
  explicit MetricsAggregator(std::int64_t checkpoint_every = 0)
      : checkpoint_every_(checkpoint_every) {}
  void add(int worker, const dist::Message& note);
  /// The last step that any worker has told of.
  std::int64_t furthest() const { return furthest_; }

  /// The last step of which these workers have nothing more to tell.
  std::int64_t settled_by(const std::vector<int>& members) const;
  /// Removes and returns the first account, if that is of a step up to `last`.
  std::optional<Account> take(std::int64_t last, const std::vector<int>& members);

 private:
  struct Entry {
    std::map<int, StepReport> reports;
    std::map<int, double> seconds;
    std::map<int, StepExtras> sequels;
  };

  std::int64_t checkpoint_every_;
  std::map<std::int64_t, Entry> entries_;
  std::map<int, std::int64_t> settled_;
  std::int64_t furthest_ = 0;
};

}  // namespace weft::training
