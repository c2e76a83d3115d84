#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "dist/elastic/channel.h"
#include "dist/elastic/message.h"

namespace weft::dist {

/// A rank's connection to the coordinator. It has a thread of its own, so the rank keeps its pulse
/// however long a step takes. Any thread may call it.
class CoordinatorClient {
 public:
  /// A coordinator that is silent for the `timeout` is an error.
  CoordinatorClient(Socket socket, const Message& hello, Clock::duration timeout);
  CoordinatorClient(const CoordinatorClient&) = delete;
  CoordinatorClient& operator=(const CoordinatorClient&) = delete;
  ~CoordinatorClient();

  void send(const Message& message);
  /// Waits for the next message that is no order. Returns nothing once the line is closed.
  std::optional<Message> receive();
  /// Whether `receive` would return at once.
  bool has_news() const;
  /// The facts of the last order, or null. Throws `JobEnded` if that has happened.
  Json order() const;

  /// Waits until all that was sent has left, or for a second.
  void flush();
  void close();

 private:
  void work();
  void note(Message message);
  void check_not_ended() const;

  Clock::duration timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Channel channel_;
  std::deque<Message> inbox_;
  Json order_;
  std::optional<std::string> end_;  // its reason
  bool is_silent_ = false;
  std::thread thread_;
};

}  // namespace weft::dist
