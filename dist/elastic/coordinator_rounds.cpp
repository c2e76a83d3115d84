// The coordinator's side of a round, which is a commit in two phases.
#include "dist/elastic/coordinator.h"

namespace weft::dist {

void Coordinator::hold_round(const Some& members, int alive) {
  if (!have_all_arrived(members)) return;
  const auto is_sound = [](const Worker* member) { return member->party.ballot()->is_sound; };
  const bool has_donor = std::ranges::any_of(members, is_sound);

  if (std::ssize(members) < rules_.min_workers) {
    if (!has_donor) return drop(*members.front(), "is not finite, and has nobody to be mended by");
    if (has_paused_ && waiting().empty())
      return wait_for_more(static_cast<int>(members.size()), alive);
    is_pausing_ = !has_paused_;
    return decide("postpone", members, /*may_give=*/true);
  }
  too_few_since_.reset();
  has_paused_ = false;
  if (!is_attempt_open_) return go(members);

  bool all_say_yes = true;
  for (const Worker* member : members) {
    for (const Party::Rank& rank : member->party.ranks) {
      if (rank.vote.attempt != attempt_) return;
      all_say_yes &= rank.vote.yes;
    }
  }
  is_attempt_open_ = false;
  if (!all_say_yes) return find_fault(members);

  const bool is_last = members.front()->party.ballot()->is_last;
  failures_ = 0;
  has_progressed_ = true;
  finishers_.clear();
  for (const Worker* member : members) {
    strikes_.erase(member->number);
    if (is_last) finishers_.insert(member->number);
  }
  decide("commit", members, has_donor && !is_last);
}

/// It drops those that are too late, or have come for an earlier round than others.
bool Coordinator::have_all_arrived(const Some& members) {
  Some late = members;
  std::erase_if(late, [](const Worker* member) { return member->party.ballot() != nullptr; });
  if (late.size() == members.size()) return false;
  first_arrival_ = first_arrival_.value_or(now_);
  if (!late.empty()) {
    if (now_ - std::max(*first_arrival_, awake_since_) < rules_.timeout) return false;
    drop(*late.front(), fmt::format("has kept the others waiting for {} s, which is WEFT_TIMEOUT",
                                    seconds_in(rules_.timeout)));
    return false;
  }
  first_arrival_.reset();
  const auto progress = [](const Worker* member) {
    return std::pair(member->party.ballot()->rounds, member->party.ballot()->step);
  };
  const auto [last, first] = std::ranges::minmax(members, {}, progress);
  if (progress(last) == progress(first)) return true;
  drop(*last,
       fmt::format("is at step {}, behind the others, and must catch up", progress(last).second));
  return false;
}

void Coordinator::go(const Some& members) {
  is_attempt_open_ = true;
  ++attempt_;
  for (std::size_t lane = 0; lane < members.front()->party.ranks.size(); ++lane) {
    Message message{"go", {{"attempt", attempt_}, {"generation", generation_}}};
    for (const Worker* member : members) {
      const Party::Rank& rank = member->party.ranks[lane];
      message.facts["doors"].push_back(Json::array({rank.host, rank.door}));
    }
    for (int place = 0; Worker * member : members) {
      message.facts["place"] = place++;
      member->party.ranks[lane].channel.send(message.frame());
    }
  }
}

/// The end of a round is the one moment at which workers join.
void Coordinator::decide(const char* kind, const Some& members, bool may_give) {
  std::map<int, RoundRequest> ballots;
  for (int place = 0; Worker * member : members) {
    ballots[member->number] = *member->party.ballot();
    member->roll = {place++, static_cast<int>(members.size())};
  }
  bool needs_donor = may_give && (with_joiners().size() > members.size() || is_pausing_);
  for (Worker* member : members) {
    member->is_donor = ballots[member->number].is_sound && std::exchange(needs_donor, false);
    member->party.tell(
        {kind, {{"ballots", ballots}, {"roll", member->roll}, {"must_give", member->is_donor}}});
    for (Party::Rank& rank : member->party.ranks) rank.ballot.reset();
  }
}

/// All are alive, but some cannot reach each other. If that lasts, the one with the most broken
/// links goes, and of equals the newest.
void Coordinator::find_fault(const Some& members) {
  ++generation_;
  if (++failures_ < 2) return;
  std::map<const Worker*, int> broken;
  for (const Worker* member : members) {
    for (const Party::Rank& rank : member->party.ranks) {
      for (const int place : rank.vote.silent) {
        ++broken[member];
        if (place >= 0 && place < std::ssize(members)) ++broken[members[place]];
      }
    }
  }
  Worker& worst = *std::ranges::max(members, {}, [&](const Worker* member) {
    return std::pair(broken[member], member->party.since);
  });
  drop(worst, "cannot reach all of the others");
  constexpr int most_strikes = 3;
  if (++strikes_[worst.number] >= most_strikes) {
    dismiss(worst, "refuse",
            "this worker reaches the coordinator, but not the other workers; they call each other "
            "on ports that the system chooses, so open those between the machines");
  }
}

}  // namespace weft::dist
