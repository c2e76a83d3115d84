// The coordinator's side of a round, which is a two-phase commit.
#include "dist/elastic/coordinator.h"

namespace weft::dist {

void Coordinator::run_round(const WorkerList& members, int alive) {
  if (!have_all_arrived(members)) return;
  const auto is_valid = [](const Worker* member) { return member->round_request()->is_valid; };
  const bool has_donor = std::ranges::any_of(members, is_valid);

  if (std::ssize(members) < options_.min_workers) {
    if (!has_donor)
      return drop(*members.front(),
                  "has values that are not finite, and no other worker's state can replace them");
    if (has_paused_ && candidates().empty())
      return wait_for_more(static_cast<int>(members.size()), alive);
    is_pausing_ = !has_paused_;
    return decide("postpone", members, /*may_admit=*/true);
  }
  too_few_since_.reset();
  has_paused_ = false;
  if (!is_attempt_open_) return start_attempt(members);

  bool all_vote_yes = true;
  for (const Worker* member : members) {
    for (const Worker::Rank& rank : member->ranks) {
      if (rank.vote.attempt != attempt_) return;
      all_vote_yes &= rank.vote.yes;
    }
  }
  is_attempt_open_ = false;
  if (!all_vote_yes) return handle_failed_attempt(members);

  const bool is_last = members.front()->round_request()->is_last;
  failures_ = 0;
  has_committed_ = true;
  finishers_.clear();
  for (const Worker* member : members) {
    times_unreachable_.erase(member->number);
    if (is_last) finishers_.insert(member->number);
  }
  decide("commit", members, has_donor && !is_last);
}

/// Drops a member that is too late, or has arrived for an earlier round than the others.
bool Coordinator::have_all_arrived(const WorkerList& members) {
  WorkerList late = members;
  std::erase_if(late, [](const Worker* member) { return member->round_request() != nullptr; });
  if (late.size() == members.size()) return false;
  first_arrival_ = first_arrival_.value_or(now_);
  if (!late.empty()) {
    if (now_ - std::max(*first_arrival_, awake_since_) < options_.timeout) return false;
    drop(*late.front(), fmt::format("has kept the others waiting for {} s, which is WEFT_TIMEOUT",
                                    seconds_in(options_.timeout)));
    return false;
  }
  first_arrival_.reset();
  const auto progress = [](const Worker* member) {
    return std::pair(member->round_request()->rounds, member->round_request()->step);
  };
  const auto [last, first] = std::ranges::minmax(members, {}, progress);
  if (progress(last) == progress(first)) return true;
  drop(*last,
       fmt::format("is at step {}, behind the others, and must catch up", progress(last).second));
  return false;
}

void Coordinator::start_attempt(const WorkerList& members) {
  is_attempt_open_ = true;
  ++attempt_;
  for (std::size_t rank_index = 0; rank_index < members.front()->ranks.size(); ++rank_index) {
    Message message{"go", {{"attempt", attempt_}, {"generation", generation_}}};
    for (const Worker* member : members) {
      const Worker::Rank& rank = member->ranks[rank_index];
      message.fields["peers"].push_back(
          Json::array({rank.connection.remote_host(), rank.listener}));
    }
    for (int index = 0; Worker * member : members) {
      message.fields["rank"] = index++;
      member->ranks[rank_index].connection.send(message.frame());
    }
  }
}

/// Ends a round, which is the only moment at which workers join.
void Coordinator::decide(const char* kind, const WorkerList& members, bool may_admit) {
  std::map<int, RoundRequest> requests;
  for (int index = 0; Worker * member : members) {
    requests[member->number] = *member->round_request();
    member->position = {index++, static_cast<int>(members.size())};
  }
  bool needs_donor = may_admit && (accept_candidates().size() > members.size() || is_pausing_);
  for (Worker* member : members) {
    member->is_donor = requests[member->number].is_valid && std::exchange(needs_donor, false);
    member->send({kind,
                  {{"requests", requests},
                   {"position", member->position},
                   {"must_send_state", member->is_donor}}});
    for (Worker::Rank& rank : member->ranks) rank.round_request.reset();
  }
}

/// All members are alive, but some cannot reach each other. If that happens twice, the one with the
/// most broken connections is dropped, and of equals the newest.
void Coordinator::handle_failed_attempt(const WorkerList& members) {
  ++generation_;
  if (++failures_ < 2) return;
  std::map<const Worker*, int> broken;
  for (const Worker* member : members) {
    for (const Worker::Rank& rank : member->ranks) {
      for (const int index : rank.vote.silent) {
        ++broken[member];
        if (index >= 0 && index < std::ssize(members)) ++broken[members[index]];
      }
    }
  }
  Worker& worst = *std::ranges::max(
      members, {}, [&](const Worker* member) { return std::pair(broken[member], member->since); });
  drop(worst, "cannot reach all of the others");
  constexpr int max_times_unreachable = 3;
  if (++times_unreachable_[worst.number] >= max_times_unreachable) {
    dismiss(worst, "refuse",
            "this worker reaches the coordinator, but not the other workers; they connect "
            "on ports that the system chooses, so open those between the machines");
  }
}

}  // namespace weft::dist
