#include "dist/elastic/worker_supervisor.h"

namespace weft::dist {

using namespace std::chrono_literals;

Venue venue_of(const Launch& job) {
  const Elastic& elastic = job.elastic;
  if (job.ranks % elastic.worker_ranks != 0) {
    fail<InputError>("--ranks {} cannot be divided into workers of --worker-ranks {} each",
                     job.ranks, elastic.worker_ranks);
  }
  if (!elastic.join.empty() && !job.address.empty())
    fail<InputError>("--address starts a job, and --join joins one; give one of them");
  if (!elastic.join.empty())
    return {{Address::parse("--join", elastic.join)}, shared_name(job), elastic.worker_ranks};
  if (!job.address.empty())
    return {{Address::parse("--address", job.address)}, shared_name(job), elastic.worker_ranks};
  if (const int workers = job.ranks / elastic.worker_ranks; workers < elastic.min_workers) {
    fail<InputError>(
        "--min-workers is {}, but the workers are {}; give more --ranks, or an --address for "
        "others to join",
        elastic.min_workers, workers);
  }
  return {{{}, "weft-" + random_name()}, random_name(), elastic.worker_ranks};
}

Rules rules_of(const Launch& job) {
  const double seconds = job.elastic.worker_timeout;
  if (!(seconds >= 0.01 && seconds <= 1e6))
    fail<InputError>("--worker-timeout is {}; give from 0.01 to 1000000 seconds", seconds);
  const auto patience = std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
  return {.min_workers = job.elastic.min_workers,
          .patience = std::min<Clock::duration>(patience, usual_timeout()),
          .timeout = usual_timeout()};
}

WorkerSupervisor::WorkerSupervisor(const Launch& job, const Venue& venue)
    : job_(job), environment_(environment_for(job)), workers_(job.ranks / venue.worker_ranks) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are lost
  const Endpoint& endpoint = venue.endpoint;
  environment_[coordinator_variable] =
      endpoint.address ? endpoint.text() : fmt::format("@{}", endpoint.local_name);
  environment_[job_variable] = venue.job;
  environment_[size_variable] = std::to_string(venue.worker_ranks);
  environment_[address_variable] = "";
  for (int rank = 0; rank < job.ranks; ++rank)
    workers_[rank / venue.worker_ranks].streams.push_back(streams_for(rank, job.labels, relay_));
}

WorkerSupervisor::~WorkerSupervisor() {
  workers_.clear();
  relay_.finish(1s);
}

std::vector<std::string> WorkerSupervisor::names() const {
  std::vector<std::string> all(workers_.size());
  for (std::size_t number = 0; number < all.size(); ++number)
    all[number] = fmt::format("{}-{}", name_, number);
  return all;
}

void WorkerSupervisor::start() {
  std::fflush(nullptr);
  relay_.start();
  for (int number = 0; number < std::ssize(workers_); ++number) start(number);
}

void WorkerSupervisor::start(int number) {
  Worker& worker = workers_[number];
  environment_[worker_variable] = names()[number];
  environment_[meeting_variable] = random_name();
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  const auto ranks = static_cast<int>(worker.streams.size());
  for (int rank = 0; rank < ranks; ++rank) {
    environment_[rank_variable] = std::to_string(rank);
    environment_[local_rank_variable] = std::to_string(number * ranks + rank);
    worker.ranks.emplace_back(job_.command, environment_, mask, worker.streams[rank]);
  }
  worker.started = Clock::now();
}

void WorkerSupervisor::tend(Host& host, bool may_restart) {
  for (int number = 0; number < std::ssize(workers_); ++number) {
    Worker& worker = workers_[number];
    if (worker.ranks.empty()) continue;
    std::optional<siginfo_t> failure;
    std::erase_if(worker.ranks, [&](const RankProcess& rank) {
      const std::optional<siginfo_t> outcome = rank.outcome();
      // A rank that a signal killed is the likelier cause: the others fail because it is gone.
      if (outcome && outcome->si_status != 0 && (!failure || outcome->si_code != CLD_EXITED))
        failure = outcome;
      return outcome.has_value();
    });
    if (!failure) {
      if (worker.ranks.empty()) statuses_[number] = 0;
      continue;
    }
    worker.ranks.clear();
    if (Clock::now() - worker.started > 10min) worker.restarts = 0;
    const int status = failure->si_code == CLD_EXITED ? failure->si_status : -1;
    const bool restarts = may_restart && status != 2 && status != status_of_failed_job &&
                          worker.restarts++ < job_.elastic.restarts;
    host.say(fmt::format("{}worker {} {}{}", job_.elastic.join.empty() ? "" : "this machine's ",
                         number, ending(*failure), restarts ? "; starting it again" : ""));
    if (restarts) {
      start(number);
    } else {
      statuses_[number] = status;
    }
  }
}

int WorkerSupervisor::alive() const {
  return static_cast<int>(
      std::ranges::count_if(workers_, [](const Worker& worker) { return !worker.ranks.empty(); }));
}

bool WorkerSupervisor::has_status(int status) const {
  return std::ranges::any_of(statuses_, [&](const auto& entry) { return entry.second == status; });
}

void WorkerSupervisor::signal(int number) const {
  for (const Worker& worker : workers_) {
    for (const RankProcess& rank : worker.ranks) rank.signal(number);
  }
}

}  // namespace weft::dist
