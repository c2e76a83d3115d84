#include "dist/elastic/coordinator_server.h"

#include "dist/launch/rank_process.h"

namespace weft::dist {

std::vector<Message> WorkerConnections::receive() {
  std::vector<Message> others;
  for (Rank& rank : ranks) {
    try {
      while (auto frame = rank.connection.receive()) {
        Message message = Message::of(*std::move(frame));
        const Json& fields = message.fields;
        if (message.kind == "join") {
          rank.join_request = fields.get<JoinRequest>();
        } else if (message.kind == "arrive") {
          rank.round_request = fields.get<RoundRequest>();
        } else if (message.kind == "vote") {
          rank.vote = {fields.at("attempt"), fields.at("yes"), fields.at("silent")};
        } else {
          others.push_back(std::move(message));
        }
      }
    } catch (const Json::exception&) {
      rank.connection = {};
    }
  }
  return others;
}

void WorkerConnections::send(const Message& message) {
  const std::string frame = message.frame();
  for (Rank& rank : ranks) rank.connection.send(frame);
}

bool WorkerConnections::is_open() const {
  return std::ranges::all_of(ranks, &Connection::is_open, &Rank::connection);
}

Clock::time_point WorkerConnections::last_heard() const {
  Clock::time_point earliest = Clock::time_point::max();
  for (const Rank& rank : ranks) earliest = std::min(earliest, rank.connection.last_heard());
  return earliest;
}

CoordinatorServer::CoordinatorServer(ElasticJob job, Clock::duration worker_timeout,
                                     std::string job_config)
    : job_(std::move(job)),
      worker_timeout_(worker_timeout),
      job_config_(std::move(job_config)),
      coordinator_id_(fingerprint(random_name())),
      listener_(loop_, job_.endpoint, Clock::now() + worker_timeout) {}

std::vector<WorkerConnections> CoordinatorServer::poll() {
  loop_.poll();
  listener_.accept(
      [this](Connection& client, const std::string& hello) {
        greet(std::move(client), Message::of(hello).fields);
      },
      worker_timeout_);

  std::vector<WorkerConnections> complete;
  for (auto& [session, worker] : incomplete_) {
    if (worker.is_open()) complete.push_back(std::exchange(worker, {}));
  }
  std::erase_if(incomplete_, [&](const auto& entry) {
    return entry.second.ranks.empty() || Clock::now() - entry.second.since > worker_timeout_;
  });
  return complete;
}

void CoordinatorServer::greet(Connection connection, const Json& hello) try {
  const auto refuse = [&](const std::string& reason) {
    connection.send(Message{"refuse", Json::object(), reason}.frame());
  };
  if (hello.at("protocol") != protocol_version)
    return refuse("the coordinator runs another version of weft; use the same on every machine");
  if (hello.at("job") != fingerprint(job_.name))
    return refuse("the coordinator there belongs to another job; give the same --job");
  if (hello.at("ranks") != job_.worker_ranks) {
    return refuse(fmt::format("this job's workers are not of this size; give --worker-ranks {}",
                              job_.worker_ranks));
  }
  const int rank = hello.at("rank");
  const std::string name = hello.at("name");
  const std::string listener = hello.at("listener");
  const bool is_port = !listener.empty() && listener.size() <= 5 &&
                       listener.find_first_not_of("0123456789") == std::string::npos;
  if (rank < 0 || rank >= job_.worker_ranks || (job_.endpoint.address && !is_port)) return;

  connection.trust();
  connection.start_heartbeats(worker_timeout_);
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(worker_timeout_).count();
  connection.send(
      Message{"welcome", {{"coordinator", coordinator_id_}, {"worker_timeout", timeout}}}.frame());
  connection.send(Message{"config", Json::object(), job_config_}.frame());
  WorkerConnections& worker = incomplete_[hello.at("session")];
  worker.name = name;
  worker.ranks.resize(job_.worker_ranks);
  worker.ranks[rank] = {std::move(connection), listener};
} catch (const Json::exception&) {  // the client is not a worker
}

}  // namespace weft::dist
