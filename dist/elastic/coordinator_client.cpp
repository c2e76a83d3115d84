#include "dist/elastic/coordinator_client.h"

namespace weft::dist {

CoordinatorClient::CoordinatorClient(const Endpoint& endpoint, Clock::time_point deadline,
                                     Clock::duration timeout)
    : timeout_(timeout),
      connection_(loop_, endpoint, deadline),
      is_closed_(!connection_.wait_until_connected(deadline)),
      thread_([this] { run(); }) {}

CoordinatorClient::~CoordinatorClient() {
  loop_.post([this] { is_stopping_ = true; });
  thread_.join();
  connection_.flush(Clock::now() + std::chrono::seconds(1));
}

void CoordinatorClient::run() {
  while (connection_.is_open() && !is_stopping_) {
    const Clock::time_point now = Clock::now();  // before the poll, in case of a suspension
    loop_.poll();
    const std::lock_guard lock(mutex_);
    while (auto frame = connection_.receive()) store(Message::of(*std::move(frame)));
    has_timed_out_ = connection_.is_open() && now - connection_.last_heard() > timeout_;
    if (has_timed_out_) connection_.close();
    is_closed_ = !connection_.is_open();
    changed_.notify_all();
  }
}

void CoordinatorClient::store(Message message) try {
  if (message.kind == "welcome") {
    connection_.trust();
    connection_.start_heartbeats(worker_timeout_in(message));
  }
  if (message.kind == "instruct") {
    instructions_ = std::move(message.fields);
  } else if (message.kind == "end") {
    end_reason_ = std::move(message.body);
  } else {
    inbox_.push_back(std::move(message));
  }
} catch (const Json::exception&) {
  connection_.close();
}

void CoordinatorClient::send(const Message& message) {
  loop_.post([this, frame = message.frame()]() mutable { connection_.send(std::move(frame)); });
}

std::optional<Message> CoordinatorClient::receive() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !inbox_.empty() || end_reason_ || is_closed_; });
  if (inbox_.empty()) {
    if (end_reason_) throw JobEnded(*end_reason_);
    if (has_timed_out_) fail("the coordinator has been silent for {} s", seconds_in(timeout_));
    return std::nullopt;
  }
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  if (message.kind == "refuse") throw InputError(message.body);
  return message;
}

bool CoordinatorClient::can_receive() const {
  const std::lock_guard lock(mutex_);
  return !inbox_.empty() || end_reason_ || is_closed_;
}

Json CoordinatorClient::instructions() const {
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw JobEnded(*end_reason_);
  return instructions_;
}

void CoordinatorClient::close() {
  loop_.post([this] { connection_.close(); });
}

}  // namespace weft::dist
