// The coordinator's end of the workers' connections.
#pragma once

#include <set>

#include "dist/elastic/channel.h"
#include "dist/elastic/message.h"

namespace weft::dist {

/// One worker's ranks, and what each has said that is still to be acted on.
struct Party {
  struct Entry {
    std::string terms;
    std::int64_t rounds;
  };
  struct Vote {
    std::int64_t attempt = 0;
    bool yes = false;
    std::set<int> silent = {};
  };
  struct Rank {
    Channel channel = {};
    std::string host = {};  ///< empty for loopback
    std::string door = {};
    std::optional<Entry> entry = {};
    std::optional<RoundRequest> ballot = {};
    Vote vote = {};
  };

  std::string name;
  std::vector<Rank> ranks;
  Clock::time_point since = Clock::now();

  /// Returns the messages of other kinds. A rank that makes no sense is hung up on.
  std::vector<Message> listen();
  void tell(const Message& message);

  bool is_open() const;
  /// Of the rank that has been silent the longest.
  Clock::time_point last_heard() const;
  /// Null until every rank has sent one.
  const Entry* entry() const;
  const RoundRequest* ballot() const;
};

/// Who may call, and where.
struct Venue {
  Endpoint endpoint;
  std::string job;
  int worker_ranks = 1;
};

class CoordinatorServer {
 public:
  CoordinatorServer(Venue venue, Clock::duration patience, std::string briefing);

  /// Welcomes the job's ranks, and returns the workers of which all have now come.
  std::vector<Party> receive();
  std::vector<pollfd> interests() const;

 private:
  void greet(Channel channel, const Json& hello);

  Venue venue_;
  Clock::duration patience_;
  std::string briefing_;
  std::uint64_t coordinator_;
  Socket socket_;
  std::deque<Channel> strangers_;
  std::map<std::string, Party> gathering_;
};

}  // namespace weft::dist
