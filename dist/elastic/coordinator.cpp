// Who the members are. rounds.cpp has what they do together.
#include "dist/elastic/coordinator.h"

namespace weft::dist {

Coordinator::Coordinator(Venue venue, Rules rules, const std::vector<std::string>& local,
                         Host& host, std::string briefing)
    : rules_(rules),
      is_open_to_others_(venue.endpoint.address.has_value()),
      local_count_(static_cast<int>(local.size())),
      host_(host),
      reception_(std::move(venue), rules.patience, std::move(briefing)) {
  for (const std::string& name : local) numbers_.emplace(name, numbers_.size());
}

void Coordinator::serve(int alive) {
  listen();
  drop_the_silent();
  const Some members = counted();
  members.empty() ? start(alive) : hold_round(members, alive);
  std::erase_if(workers_, [](const Worker& worker) { return worker.stage == Stage::gone; });
}

void Coordinator::listen() {
  std::vector<pollfd> interests = reception_.interests();
  for (const Worker& worker : workers_) {
    for (const Party::Rank& rank : worker.party.ranks) interests.push_back(rank.channel.interest());
  }
  wait_a_moment(std::move(interests));
  // Nobody is blamed for a time in which this process did not listen.
  const Clock::time_point before = std::exchange(now_, Clock::now());
  if (now_ - before > rules_.patience / 2) awake_since_ = now_;

  for (Party& party : reception_.receive()) {
    const int number = numbers_.emplace(party.name, numbers_.size()).first->second;
    party.tell({"order", order_});
    workers_.push_back({std::move(party), number});
  }
  for (Worker& worker : workers_) {
    for (const Message& message : worker.party.listen()) {
      if (worker.stage == Stage::member) hear(worker, message);
    }
  }
}

void Coordinator::hear(Worker& worker, const Message& message) try {
  if (message.kind == "bye") {
    finishers_.insert(worker.number);
    drop(worker, "");
  } else if (message.kind != "give") {
    host_.heard(worker.number, message);
  } else if (std::exchange(worker.is_donor, false)) {
    for (Worker& other : workers_) {
      if (other.stage == Stage::promised) admit(other, message.body, /*is_copy=*/true);
    }
    if (!std::exchange(is_pausing_, false)) return;
    host_.paused(message.body);
    has_paused_ = true;
  }
} catch (const Json::exception&) {
  drop(worker, "has sent what makes no sense");
}

void Coordinator::drop_the_silent() {
  for (Worker& worker : workers_) {
    // Nothing is gained by giving up on the only worker that there is, or that has trained.
    const auto could_go_on = [&](const Worker* other) {
      return rules_.host_has_states || !has_progressed_ || other->party.entry()->rounds > 0;
    };
    const bool is_needed = worker.stage == Stage::member && counted().size() == 1 &&
                           std::ranges::none_of(waiting(), could_go_on);
    const Clock::duration limit = is_needed ? rules_.timeout : rules_.patience;
    if (!worker.party.is_open()) {
      drop(worker, finishers_.contains(worker.number) ? "" : "is gone");
    } else if (now_ - std::max(worker.party.last_heard(), awake_since_) > limit) {
      finishers_.erase(worker.number);
      drop(worker, fmt::format("has been silent for {} s", seconds_in(limit)));
    }
  }
}

void Coordinator::drop(Worker& worker, const std::string& reason) {
  const Stage was = std::exchange(worker.stage, Stage::gone);
  if (was != Stage::member && was != Stage::promised) return;
  if (std::exchange(worker.is_donor, false)) {
    is_pausing_ = false;
    for (Worker& other : workers_) {
      if (other.stage == Stage::promised) other.stage = Stage::outside;
    }
  }
  ++generation_;
  is_attempt_open_ = false;
  failures_ = 0;
  if (!reason.empty())
    host_.say(fmt::format("worker {} {}; {} left", worker.number, reason, counted().size()));
}

/// Its connections stay until it has read the reason.
void Coordinator::dismiss(Worker& worker, const char* kind, const std::string& reason) {
  worker.party.tell({kind, Json::object(), reason});
  worker.stage = Stage::dismissed;
}

/// The members and those that are promised, by their numbers.
Coordinator::Some Coordinator::counted() {
  Some some;
  for (Worker& worker : workers_) {
    if (worker.stage == Stage::member || worker.stage == Stage::promised) some.push_back(&worker);
  }
  std::ranges::sort(some, {}, &Worker::number);
  return some;
}

/// Those that could join now.
Coordinator::Some Coordinator::waiting() {
  std::set<int> taken;
  for (const Worker* member : counted()) taken.insert(member->number);
  Some some;
  for (Worker& worker : workers_) {
    const Party::Entry* entry = worker.party.entry();
    if (worker.stage != Stage::outside || entry == nullptr) continue;
    if (!terms_) terms_ = entry->terms;
    if (entry->terms != *terms_) {
      dismiss(worker, "refuse",
              fmt::format("this worker trains {}, but the others {}", entry->terms, *terms_));
    } else if (std::ssize(taken) < rules_.max_workers && taken.insert(worker.number).second) {
      some.push_back(&worker);
    }
  }
  return some;
}

/// Promises a place to those that wait, and gives everyone a roll.
Coordinator::Some Coordinator::with_joiners() {
  for (Worker* joiner : waiting()) {
    joiner->stage = Stage::promised;
    ++generation_;
  }
  Some all = counted();
  for (int place = 0; Worker * worker : all) worker->roll = {place++, static_cast<int>(all.size())};
  return all;
}

std::vector<int> Coordinator::members() const {
  std::vector<int> numbers;
  for (const Worker& worker : workers_) {
    if (worker.stage == Stage::member) numbers.push_back(worker.number);
  }
  return numbers;
}

void Coordinator::start(int alive) {
  first_arrival_.reset();
  const Some ready = waiting();
  if (!finishers_.empty() && !rules_.host_has_states) {
    for (Worker* late : ready) dismiss(*late, "end", "the other workers have finished the job");
    return;
  }
  // A program may have much to do before it makes its workers.
  if (ready.empty() && !has_started_ && alive > 0) return;
  if (std::ssize(ready) < rules_.min_workers)
    return wait_for_more(static_cast<int>(ready.size()), alive);
  too_few_since_ = too_few_since_.value_or(now_);
  const auto is_local = [&](const Worker* worker) { return worker->number < local_count_; };
  if (std::ranges::count_if(ready, is_local) < std::min(alive, rules_.max_workers) &&
      now_ - *too_few_since_ < 3 * rules_.patience)
    return;

  const std::vector<std::string> states = host_.stored_states();
  const Some all = with_joiners();
  if (states.empty()) {
    Worker& furthest = **std::ranges::max_element(
        all, {}, [](const Worker* worker) { return worker->party.entry()->rounds; });
    if (has_progressed_)
      host_.say(
          fmt::format("all workers were lost, so the job goes on from round {}, where worker {} is",
                      furthest.party.entry()->rounds, furthest.number));
    furthest.is_donor = true;
    admit(furthest, "", false);
  }
  for (std::size_t i = 0; i < all.size() && !states.empty(); ++i)
    admit(*all[i], states[i % states.size()], /*is_copy=*/i >= states.size());
  too_few_since_.reset();
  finishers_.clear();
  has_started_ = true;
  has_paused_ = false;
}

void Coordinator::admit(Worker& worker, const std::string& state, bool is_copy) {
  worker.party.tell({"admit", {{"roll", worker.roll}, {"is_copy", is_copy}}, state});
  worker.stage = Stage::member;
  if (attempt_ > 0 || worker.number >= local_count_)
    host_.say(fmt::format("worker {} has joined", worker.number));
}

void Coordinator::wait_for_more(int have, int alive) {
  const bool may_come =
      is_open_to_others_ ? has_started_ || alive > 0 : alive >= rules_.min_workers;
  if (!too_few_since_ && may_come && (has_started_ || alive < rules_.min_workers))
    host_.say(fmt::format("waiting for workers, since --min-workers is {}", rules_.min_workers));
  too_few_since_ = too_few_since_.value_or(now_);
  if (may_come && now_ - *too_few_since_ < rules_.timeout) return;
  const std::string waited =
      may_come ? fmt::format(", and no more came within {} s", seconds_in(rules_.timeout)) : "";
  if (have == 0 && alive == 0) fail("no worker is left{}", waited);
  fail("--min-workers is {}, but the workers are {}{}", rules_.min_workers, have, waited);
}

void Coordinator::order(Json facts) {
  order_ = std::move(facts);
  for (Worker& worker : workers_) worker.party.tell({"order", order_});
}

void Coordinator::end(const std::string& reason) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  do {
    for (Worker& worker : workers_) {
      if (worker.stage != Stage::dismissed) dismiss(worker, "end", reason);
    }
    listen();
    std::erase_if(workers_, [](const Worker& worker) { return !worker.party.is_open(); });
  } while (!workers_.empty() && now_ < deadline);
}

}  // namespace weft::dist
