#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "dist/elastic/message.h"
#include "dist/transport/connection.h"

namespace weft::dist {

/// A rank's connection to the coordinator. It has a thread of its own, so the rank sends heartbeats
/// however long a step takes. Any thread may call it.
class CoordinatorClient {
 public:
  /// It is closed unless it connects by the deadline. Silence for the `timeout` is an error.
  CoordinatorClient(const Endpoint& endpoint, Clock::time_point deadline, Clock::duration timeout);
  /// Waits up to a second for what has been sent to leave, unless the connection is closed.
  ~CoordinatorClient();

  std::string local_host() const { return connection_.local_host(); }
  void send(const Message& message);
  /// Waits for the next message, instructions aside. Returns nothing once the connection is closed.
  std::optional<Message> receive();
  /// Whether `receive` would return at once.
  bool can_receive() const;
  /// The latest instructions, or null. Throws `JobEnded` once the coordinator has ended the job.
  Json instructions() const;
  void close();

 private:
  void run();
  void store(Message message);

  Clock::duration timeout_;
  EventLoop loop_;
  Connection connection_;
  bool is_stopping_ = false;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  std::deque<Message> inbox_;
  Json instructions_;
  std::optional<std::string> end_reason_;
  bool is_closed_;
  bool has_timed_out_ = false;
  std::thread thread_;
};

}  // namespace weft::dist
