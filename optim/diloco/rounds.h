// The state behind `LocalSGD`: when a worker's rounds start and finish, and what it does about each
// commit decision.
#pragma once

#include <future>

#include "dist/elastic/membership.h"
#include "optim/diloco/outer_model.h"

namespace weft::detail {

class Rounds {
 public:
  Rounds(const NamedTensors& variables, optim::Optimizer& inner, dist::Workers workers,
         const optim::RoundOptions& options, const optim::OuterOptimizer& outer);
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds();

  optim::Optimizer& inner() const { return inner_; }
  const optim::OuterModel& outer_model() const { return outer_model_; }
  std::int64_t steps_done() const { return step_; }
  std::int64_t steps_alone() const;

  void check_step(double samples) const;
  std::vector<optim::Round> advance(double samples);
  void leave_out() { is_left_out_ = true; }

  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& state);

 private:
  struct Outcome {
    dist::CommitDecision decision;
    NamedTensors means;  // scratch, unless the round commits
  };
  struct PendingRound {
    dist::RoundRequest request;
    NamedTensors own;
    std::future<Outcome> outcome = {};
    double seconds_waited = 0;
    std::int64_t bytes_sent = 0;
  };

  std::optional<std::int64_t> fragment_due(std::int64_t step) const;
  /// The same, but nothing for the last round, which sends all fragments.
  std::optional<std::int64_t> fragment_sent(const dist::RoundRequest& request) const;
  std::int64_t finishing_step() const;

  void run_due_rounds();
  void start_round();
  void launch();
  void finish_round();
  void commit(const PendingRound& pending, const Outcome& outcome);
  void reset_to_outer();
  void join();

  NamedTensors committed_state() const;
  void restore(const NamedTensors& state, bool is_copy);

  optim::Optimizer& inner_;
  dist::Workers workers_;
  Membership& membership_;
  optim::RoundOptions options_;
  optim::OuterModel outer_model_;

  std::int64_t step_ = 0;
  std::int64_t rounds_ = 0;
  std::int64_t last_started_ = 0;  // the step after which the latest round began
  std::vector<double> samples_;    // this rank's, since each fragment's last round
  bool is_left_out_ = false;
  std::unique_ptr<PendingRound> pending_;
  std::vector<optim::Round> ended_;
};

}  // namespace weft::detail
