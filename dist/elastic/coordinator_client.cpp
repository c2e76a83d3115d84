#include "dist/elastic/coordinator_client.h"

namespace weft::dist {

CoordinatorClient::CoordinatorClient(Socket socket, const Message& hello, Clock::duration timeout)
    : timeout_(timeout), channel_(std::move(socket)) {
  channel_.send(hello.frame());
  thread_ = std::thread([this] { work(); });
}

CoordinatorClient::~CoordinatorClient() {
  close();
  thread_.join();
}

void CoordinatorClient::work() {
  std::unique_lock lock(mutex_);
  while (channel_.is_open()) {
    const pollfd interest = channel_.interest();
    lock.unlock();
    wait_a_moment({interest});
    lock.lock();
    const Clock::time_point now = Clock::now();
    channel_.pump();
    while (channel_.has_frame()) note(Message::of(channel_.take()));
    is_silent_ = channel_.is_open() && now - channel_.last_heard() > timeout_;
    if (is_silent_) channel_ = {};
    changed_.notify_all();
  }
}

void CoordinatorClient::note(Message message) try {
  if (message.kind == "welcome")
    channel_.trust(std::chrono::milliseconds(message.facts.at("patience").get<std::int64_t>()));
  if (message.kind == "order") {
    order_ = std::move(message.facts);
  } else if (message.kind == "end") {
    end_ = std::move(message.body);
  } else {
    inbox_.push_back(std::move(message));
  }
} catch (const Json::exception&) {
  channel_ = {};
}

void CoordinatorClient::send(const Message& message) {
  std::string frame = message.frame();
  const std::lock_guard lock(mutex_);
  channel_.send(std::move(frame));
}

std::optional<Message> CoordinatorClient::receive() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !inbox_.empty() || end_ || !channel_.is_open(); });
  if (inbox_.empty()) {
    check_not_ended();
    if (!is_silent_) return std::nullopt;
    fail("the coordinator has been silent for {} s", seconds_in(timeout_));
  }
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  if (message.kind == "refuse") throw InputError(message.body);
  return message;
}

bool CoordinatorClient::has_news() const {
  const std::lock_guard lock(mutex_);
  return !inbox_.empty() || end_ || !channel_.is_open();
}

Json CoordinatorClient::order() const {
  const std::lock_guard lock(mutex_);
  check_not_ended();
  return order_;
}

void CoordinatorClient::check_not_ended() const {
  if (end_) throw JobEnded(*end_);
}

void CoordinatorClient::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1),
                    [&] { return channel_.is_flushed() || !channel_.is_open(); });
}

void CoordinatorClient::close() {
  const std::lock_guard lock(mutex_);
  channel_ = {};
  changed_.notify_all();
}

}  // namespace weft::dist
