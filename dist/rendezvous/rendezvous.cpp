// A meeting at rank 0. A guest says hello, and then each round is a text from every guest and an
// answer to each: an empty verdict and all the texts, or the reason why the meeting is over.
#include "dist/rendezvous/rendezvous.h"

#include <fmt/ranges.h>
#include <poll.h>
#include <unistd.h>

#include <deque>

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

struct Hello {
  std::uint64_t protocol;
  std::uint64_t job;
  std::uint64_t meeting;
  std::int32_t rank;
  std::int32_t size;
  std::int64_t patience;  // in milliseconds

  static Hello of(const RankEnv& job, std::uint64_t meeting, Clock::time_point deadline) {
    return {fingerprint("weft meeting 1"), fingerprint(job.name), meeting, job.rank, job.size,
            time_until(deadline).count()};
  }
};

Endpoint endpoint_of(const RankEnv& job, std::uint64_t number) {
  return {job.address, fmt::format("weft-{}-{:x}-{}", geteuid(), fingerprint(job.name), number)};
}

class Host final : public Rendezvous {
 public:
  Host(const RankEnv& job, std::uint64_t number, milliseconds timeout)
      : timeout_(timeout),
        deadline_(Clock::now() + timeout),
        own_(Hello::of(job, number, deadline_)),
        guests_(job.size) {
    const Socket door = Socket::listen(endpoint_of(job, number), deadline_);
    // Nothing waits for one caller, who may be a stranger and never speak.
    std::deque<std::pair<Socket, std::string>> callers;
    while (!missing().empty()) {
      if (Clock::now() >= deadline_) end(lateness(missing(), timeout));
      std::vector<pollfd> watched{{door.number(), POLLIN, 0}};
      watched.reserve(callers.size() + 1);
      for (const auto& [caller, said] : callers) watched.push_back({caller.number(), POLLIN, 0});
      poll(watched.data(), watched.size(), 20);

      for (Socket& guest : guests_) {  // one that has died may be started again
        if (guest.is_open() && guest.has_closed()) guest = Socket();
      }
      if (Socket caller = door.accept(); caller.is_open())
        callers.emplace_back(std::move(caller), "");
      for (auto& [caller, said] : callers) {
        if (caller.receive(said, sizeof(Hello), Clock::now()))
          admit(std::exchange(caller, Socket()), said);
      }
      std::erase_if(callers,
                    [](const auto& one) { return !one.first.is_open() || one.first.has_closed(); });
      if (callers.size() > 256) callers.pop_front();
    }
  }

  std::vector<std::string> share(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_;
    std::vector<std::string> texts{text};
    std::string answer = framed("") + framed(text);
    for (int rank = 1; rank < own_.size; ++rank) {
      const std::optional<std::string> theirs = receive_text(guests_[rank], deadline);
      if (!theirs)
        end(Clock::now() < deadline ? fmt::format("rank {} is gone", rank)
                                    : lateness({rank}, timeout_));
      answer += framed(texts.emplace_back(*theirs));
    }
    for (int rank = 1; rank < own_.size; ++rank)
      guests_[rank].send(answer, Clock::now() + timeout_);
    return texts;
  }

  const Socket& socket() const override { return guests_.front(); }

 private:
  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < own_.size; ++rank) {
      if (!guests_[rank].is_open()) ranks.push_back(rank);
    }
    return ranks;
  }

  std::string objection_to(const Hello& hello) const {
    if (hello.job != own_.job)
      return "another job is meeting at that address; give every machine of a job the same --job "
             "or WEFT_JOB, and each job its own port";
    if (hello.size != own_.size)
      return fmt::format("rank 0 is one of {} ranks; start as many on every machine", own_.size);
    if (hello.meeting != own_.meeting)
      return "rank 0 has called dist::init another number of times";
    if (hello.rank < 1 || hello.rank >= own_.size || guests_[hello.rank].is_open())
      return "a process with that rank has joined already; give each machine its own --node-rank";
    return "";
  }

  void admit(Socket caller, const std::string& said) {
    Hello hello{};
    std::memcpy(&hello, said.data(), sizeof hello);
    if (hello.protocol != own_.protocol) return;
    if (const std::string objection = objection_to(hello); !objection.empty()) {
      caller.send(framed(objection), Clock::now());
      return;
    }
    caller.send(framed(""), Clock::now());
    // Only this rank knows who is missing, so it must say so before any guest gives up.
    deadline_ =
        std::min(deadline_, Clock::now() + std::clamp(milliseconds(hello.patience), 0ms, timeout_));
    guests_[hello.rank] = std::move(caller);
  }

  [[noreturn]] void end(const std::string& reason) const {
    for (const Socket& guest : guests_) {
      if (guest.is_open()) guest.send(framed(reason), Clock::now());
    }
    throw Error(reason);
  }

  milliseconds timeout_;
  Clock::time_point deadline_;
  Hello own_;
  std::vector<Socket> guests_;
};

class Guest final : public Rendezvous {
 public:
  Guest(const RankEnv& job, std::uint64_t number, milliseconds timeout)
      : size_(job.size), timeout_(timeout), endpoint_(endpoint_of(job, number)) {
    const Clock::time_point deadline = Clock::now() + timeout;
    socket_ = Socket::connect(endpoint_, deadline);
    if (!socket_.is_open()) fail("{} on {}", lateness({0}, timeout), endpoint_.text());
    socket_.send(packed(Hello::of(job, number, deadline)), deadline);
    hear_verdict(deadline + 1s);
  }

  std::vector<std::string> share(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_ + 1s;
    socket_.send(framed(text), deadline);
    hear_verdict(deadline);
    std::vector<std::string> texts(size_);
    for (std::string& theirs : texts) theirs = hear(deadline);
    return texts;
  }

  const Socket& socket() const override { return socket_; }

 private:
  std::string hear(Clock::time_point deadline) const {
    if (std::optional<std::string> text = receive_text(socket_, deadline)) return *std::move(text);
    fail("rank 0 is gone or silent, or is not what listens on {}", endpoint_.text());
  }

  void hear_verdict(Clock::time_point deadline) const {
    if (const std::string reason = hear(deadline); !reason.empty()) throw Error(reason);
  }

  int size_;
  milliseconds timeout_;
  Endpoint endpoint_;
  Socket socket_;
};

}  // namespace

std::unique_ptr<Rendezvous> meet(const RankEnv& job, std::uint64_t number, milliseconds timeout) {
  if (job.meets_at_agent) return meet_at_agent(job, number, timeout);
  if (job.rank == 0) return std::make_unique<Host>(job, number, timeout);
  return std::make_unique<Guest>(job, number, timeout);
}

std::optional<std::string> receive_text(const Socket& socket, Clock::time_point deadline) {
  std::uint64_t size = 0;
  std::string head;
  std::string text;
  if (!socket.receive(head, sizeof size, deadline)) return std::nullopt;
  std::memcpy(&size, head.data(), sizeof size);
  if (size > 1 << 24 || !socket.receive(text, size, deadline)) return std::nullopt;
  return text;
}

std::string lateness(const std::vector<int>& ranks, milliseconds timeout) {
  return fmt::format("rank{} {} did not arrive within {} s", ranks.size() == 1 ? "" : "s",
                     fmt::join(ranks, ", "), seconds_in(timeout));
}

}  // namespace weft::dist
