// The coordinator's membership. coordinator_rounds.cpp has its rounds.
#include "dist/elastic/coordinator.h"

namespace weft::dist {

Coordinator::Coordinator(ElasticJob job, CoordinatorOptions options,
                         const std::vector<std::string>& local, CoordinatorCallbacks& callbacks,
                         std::string job_config)
    : options_(options),
      accepts_remote_workers_(job.endpoint.address.has_value()),
      local_count_(static_cast<int>(local.size())),
      callbacks_(callbacks),
      server_(std::move(job), options.worker_timeout, std::move(job_config)) {
  for (const std::string& name : local) numbers_.emplace(name, numbers_.size());
}

void Coordinator::serve(int alive) {
  receive();
  drop_lost_workers();
  const WorkerList members = active();
  members.empty() ? start(alive) : run_round(members, alive);
  std::erase_if(workers_, [](const Worker& worker) { return worker.stage == Stage::gone; });
}

void Coordinator::receive() {
  // No worker is blamed for a time in which this process was busy or suspended.
  const Clock::time_point before = std::exchange(now_, Clock::now());
  if (now_ - before > options_.worker_timeout / 2) awake_since_ = now_;

  for (WorkerConnections& connections : server_.poll()) {
    const int number = numbers_.emplace(connections.name, numbers_.size()).first->second;
    connections.send({"instruct", instructions_});
    workers_.push_back({std::move(connections), number});
  }
  for (Worker& worker : workers_) {
    for (const Message& message : worker.receive()) {
      if (worker.stage == Stage::member) handle(worker, message);
    }
  }
}

void Coordinator::handle(Worker& worker, const Message& message) try {
  if (message.kind == "bye") {
    finishers_.insert(worker.number);
    drop(worker, "");
  } else if (message.kind != "state") {
    callbacks_.on_report(worker.number, message);
  } else if (std::exchange(worker.is_donor, false)) {
    for (Worker& other : workers_) {
      if (other.stage == Stage::joining) admit(other, message.body, /*is_copy=*/true);
    }
    if (!std::exchange(is_pausing_, false)) return;
    callbacks_.on_pause(message.body);
    has_paused_ = true;
  }
} catch (const Json::exception&) {
  drop(worker, "has sent a malformed message");
}

void Coordinator::drop_lost_workers() {
  for (Worker& worker : workers_) {
    // The last member gets the longer timeout, unless a candidate could replace it.
    const auto could_replace_it = [&](const Worker* other) {
      return options_.has_checkpoints || !has_committed_ || other->join_request()->rounds > 0;
    };
    const bool is_needed = worker.stage == Stage::member && active().size() == 1 &&
                           std::ranges::none_of(candidates(), could_replace_it);
    const Clock::duration limit = is_needed ? options_.timeout : options_.worker_timeout;
    if (!worker.is_open()) {
      drop(worker, finishers_.contains(worker.number) ? "" : "is gone");
    } else if (now_ - std::max(worker.last_heard(), awake_since_) > limit) {
      finishers_.erase(worker.number);
      drop(worker, fmt::format("has been silent for {} s", seconds_in(limit)));
    }
  }
}

void Coordinator::drop(Worker& worker, const std::string& reason) {
  const Stage was = std::exchange(worker.stage, Stage::gone);
  if (was != Stage::member && was != Stage::joining) return;
  if (std::exchange(worker.is_donor, false)) {
    is_pausing_ = false;
    for (Worker& other : workers_) {
      if (other.stage == Stage::joining) other.stage = Stage::waiting;
    }
  }
  ++generation_;
  is_attempt_open_ = false;
  failures_ = 0;
  if (!reason.empty())
    callbacks_.log(fmt::format("worker {} {}; {} left", worker.number, reason, active().size()));
}

/// The connections stay open, so that the worker can read the reason.
void Coordinator::dismiss(Worker& worker, const char* kind, const std::string& reason) {
  worker.send({kind, Json::object(), reason});
  worker.stage = Stage::dismissed;
}

/// The members and the joining workers, in the order of their numbers.
Coordinator::WorkerList Coordinator::active() {
  WorkerList list;
  for (Worker& worker : workers_) {
    if (worker.stage == Stage::member || worker.stage == Stage::joining) list.push_back(&worker);
  }
  std::ranges::sort(list, {}, &Worker::number);
  return list;
}

/// The waiting workers that could join now.
Coordinator::WorkerList Coordinator::candidates() {
  std::set<int> taken;
  for (const Worker* member : active()) taken.insert(member->number);
  WorkerList list;
  for (Worker& worker : workers_) {
    const JoinRequest* request = worker.join_request();
    if (worker.stage != Stage::waiting || request == nullptr) continue;
    if (!signature_) signature_ = request->signature;
    if (request->signature != *signature_) {
      dismiss(
          worker, "refuse",
          fmt::format("this worker trains {}, but the others {}", request->signature, *signature_));
    } else if (std::ssize(taken) < options_.max_workers && taken.insert(worker.number).second) {
      list.push_back(&worker);
    }
  }
  return list;
}

/// Makes the candidates active, and gives every active worker its position.
Coordinator::WorkerList Coordinator::accept_candidates() {
  for (Worker* joiner : candidates()) {
    joiner->stage = Stage::joining;
    ++generation_;
  }
  WorkerList all = active();
  for (int index = 0; Worker * worker : all)
    worker->position = {index++, static_cast<int>(all.size())};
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
  const WorkerList ready = candidates();
  if (!finishers_.empty() && !options_.has_checkpoints) {
    for (Worker* late : ready) dismiss(*late, "end", "the other workers have finished the job");
    return;
  }
  // A program may have much to do before it constructs its `Workers`.
  if (ready.empty() && !has_started_ && alive > 0) return;
  if (std::ssize(ready) < options_.min_workers)
    return wait_for_more(static_cast<int>(ready.size()), alive);
  too_few_since_ = too_few_since_.value_or(now_);
  const auto is_local = [&](const Worker* worker) { return worker->number < local_count_; };
  if (std::ranges::count_if(ready, is_local) < std::min(alive, options_.max_workers) &&
      now_ - *too_few_since_ < 3 * options_.worker_timeout)
    return;

  const std::vector<std::string> states = callbacks_.stored_states();
  const WorkerList all = accept_candidates();
  if (states.empty()) {
    Worker& furthest = **std::ranges::max_element(
        all, {}, [](const Worker* worker) { return worker->join_request()->rounds; });
    if (has_committed_)
      callbacks_.log(fmt::format(
          "all workers were lost, so the job goes on from round {}, which worker {} had reached",
          furthest.join_request()->rounds, furthest.number));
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
  worker.send({"admit", {{"position", worker.position}, {"is_copy", is_copy}}, state});
  worker.stage = Stage::member;
  if (attempt_ > 0 || worker.number >= local_count_)
    callbacks_.log(fmt::format("worker {} has joined", worker.number));
}

void Coordinator::wait_for_more(int have, int alive) {
  const bool may_come =
      accepts_remote_workers_ ? has_started_ || alive > 0 : alive >= options_.min_workers;
  if (!too_few_since_ && may_come && (has_started_ || alive < options_.min_workers))
    callbacks_.log(
        fmt::format("waiting for workers, since --min-workers is {}", options_.min_workers));
  too_few_since_ = too_few_since_.value_or(now_);
  if (may_come && now_ - *too_few_since_ < options_.timeout) return;
  const std::string waited =
      may_come ? fmt::format(", and no more came within {} s", seconds_in(options_.timeout)) : "";
  if (have == 0 && alive == 0) fail("no worker is left{}", waited);
  fail("--min-workers is {}, but the workers are {}{}", options_.min_workers, have, waited);
}

void Coordinator::instruct(Json instructions) {
  instructions_ = std::move(instructions);
  for (Worker& worker : workers_) worker.send({"instruct", instructions_});
}

void Coordinator::end(const std::string& reason) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  do {
    for (Worker& worker : workers_) {
      if (worker.stage != Stage::dismissed) dismiss(worker, "end", reason);
    }
    receive();
    std::erase_if(workers_, [](const Worker& worker) { return !worker.is_open(); });
  } while (!workers_.empty() && now_ < deadline);
}

}  // namespace weft::dist
