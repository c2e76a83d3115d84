// The coordinator's end of the workers' connections.
#pragma once

#include <set>

#include "dist/elastic/message.h"
#include "dist/transport/connection.h"

namespace weft::dist {

/// The connections of one worker's ranks, and the requests that they wait to have answered.
struct WorkerConnections {
  struct Vote {
    std::int64_t attempt = 0;
    bool yes = false;
    std::set<int> silent = {};
  };
  struct Rank {
    Connection connection = {};
    std::string listener = {};  ///< the port or the local name at which it accepts other workers
    std::optional<JoinRequest> join_request = {};
    std::optional<RoundRequest> round_request = {};
    Vote vote = {};
  };

  std::string name;
  std::vector<Rank> ranks;
  Clock::time_point since = Clock::now();

  /// Stores requests and votes, and returns other messages. A malformed one closes its connection.
  std::vector<Message> receive();
  void send(const Message& message);

  bool is_open() const;
  /// For the rank that has been silent the longest.
  Clock::time_point last_heard() const;
  /// These are null until every rank has sent one.
  const JoinRequest* join_request() const { return from_all(&Rank::join_request); }
  const RoundRequest* round_request() const { return from_all(&Rank::round_request); }

 private:
  template <class T>
  const T* from_all(std::optional<T> Rank::*request) const {
    return std::ranges::all_of(ranks, &std::optional<T>::has_value, request) ? &*(ranks[0].*request)
                                                                             : nullptr;
  }
};

/// Where a job's coordinator listens, and which workers it accepts.
struct ElasticJob {
  Endpoint endpoint;
  std::string name;
  int worker_ranks = 1;
};

class CoordinatorServer {
 public:
  CoordinatorServer(ElasticJob job, Clock::duration worker_timeout, std::string job_config);

  /// Polls all connections. Returns the workers whose last rank has now connected.
  std::vector<WorkerConnections> poll();

 private:
  void greet(Connection connection, const Json& hello);

  ElasticJob job_;
  Clock::duration worker_timeout_;
  std::string job_config_;
  std::uint64_t coordinator_id_;
  EventLoop loop_;
  Listener listener_;
  std::map<std::string, WorkerConnections> incomplete_;  // by session
};

}  // namespace weft::dist
