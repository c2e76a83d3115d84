#include "dist/elastic/worker_supervisor.h"

namespace weft::dist {

using namespace std::chrono_literals;

ElasticJob elastic_job_of(const LaunchOptions& options) {
  const ElasticOptions& elastic = options.elastic;
  if (options.ranks % elastic.worker_ranks != 0) {
    fail<InputError>("--ranks {} cannot be divided into workers of --worker-ranks {} each",
                     options.ranks, elastic.worker_ranks);
  }
  if (!elastic.join.empty() && !options.address.empty())
    fail<InputError>("--address starts a job, and --join joins one; give one of them");
  if (!elastic.join.empty())
    return {{Address::parse("--join", elastic.join)}, job_name_of(options), elastic.worker_ranks};
  if (!options.address.empty())
    return {
        {Address::parse("--address", options.address)}, job_name_of(options), elastic.worker_ranks};
  if (const int workers = options.ranks / elastic.worker_ranks; workers < elastic.min_workers) {
    fail<InputError>(
        "--min-workers is {}, but the workers are {}; give more --ranks, or an --address for "
        "others to join",
        elastic.min_workers, workers);
  }
  return {{{}, "weft-" + random_name()}, random_name(), elastic.worker_ranks};
}

CoordinatorOptions coordinator_options_of(const LaunchOptions& options) {
  const double seconds = options.elastic.worker_timeout;
  if (!(seconds >= 0.01 && seconds <= 1e6))
    fail<InputError>("--worker-timeout is {}; give from 0.01 to 1000000 seconds", seconds);
  const auto worker_timeout =
      std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
  return {.min_workers = options.elastic.min_workers,
          .worker_timeout = std::min<Clock::duration>(worker_timeout, default_timeout()),
          .timeout = default_timeout()};
}

WorkerSupervisor::WorkerSupervisor(const LaunchOptions& options, const ElasticJob& job)
    : options_(options),
      environment_(environment_for(options)),
      workers_(options.ranks / job.worker_ranks) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are lost
  const Endpoint& endpoint = job.endpoint;
  environment_[coordinator_variable] =
      endpoint.address ? endpoint.text() : fmt::format("@{}", endpoint.local_name);
  environment_[job_variable] = job.name;
  environment_[size_variable] = std::to_string(job.worker_ranks);
  environment_[address_variable] = "";
  for (int rank = 0; rank < options.ranks; ++rank)
    workers_[rank / job.worker_ranks].streams.push_back(
        streams_for(rank, options.labels, log_forwarder_));
}

WorkerSupervisor::~WorkerSupervisor() {
  workers_.clear();
  log_forwarder_.finish(1s);
}

std::vector<std::string> WorkerSupervisor::names() const {
  std::vector<std::string> all(workers_.size());
  for (std::size_t number = 0; number < all.size(); ++number)
    all[number] = fmt::format("{}-{}", name_, number);
  return all;
}

void WorkerSupervisor::start() {
  std::fflush(nullptr);
  log_forwarder_.start();
  for (int number = 0; number < std::ssize(workers_); ++number) start(number);
}

void WorkerSupervisor::start(int number) {
  Worker& worker = workers_[number];
  environment_[worker_variable] = names()[number];
  environment_[rendezvous_variable] = random_name();
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  const auto ranks = static_cast<int>(worker.streams.size());
  for (int rank = 0; rank < ranks; ++rank) {
    environment_[rank_variable] = std::to_string(rank);
    environment_[local_rank_variable] = std::to_string(number * ranks + rank);
    worker.ranks.emplace_back(options_.command, environment_, mask, worker.streams[rank]);
  }
  worker.started = Clock::now();
}

void WorkerSupervisor::poll(CoordinatorCallbacks& callbacks, bool may_restart) {
  for (int number = 0; number < std::ssize(workers_); ++number) {
    Worker& worker = workers_[number];
    if (worker.ranks.empty()) continue;
    std::optional<siginfo_t> failure;
    std::erase_if(worker.ranks, [&](const RankProcess& rank) {
      const std::optional<siginfo_t> outcome = rank.outcome();
      // A rank that a signal killed is the more likely cause: the others fail because it is gone.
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
                          worker.restarts++ < options_.elastic.restarts;
    callbacks.log(fmt::format("{}worker {} {}{}",
                              options_.elastic.join.empty() ? "" : "this machine's ", number,
                              describe_exit(*failure), restarts ? "; starting it again" : ""));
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
