// The rendezvous at rank 0. Every other rank sends a hello, and then one text for each all-gather.
// Each reply starts with an error message, which is empty on success.
#include "dist/rendezvous/rendezvous.h"

#include <unistd.h>

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

struct Hello {
  std::uint64_t protocol;
  std::uint64_t job;
  std::uint64_t number;
  std::int32_t rank;
  std::int32_t size;
  std::int64_t milliseconds_left;

  static Hello of(const RankEnv& job, std::uint64_t number, Clock::time_point deadline) {
    return {fingerprint("weft rendezvous 2"), fingerprint(job.name), number, job.rank, job.size,
            time_until(deadline).count()};
  }
};

Endpoint endpoint_of(const RankEnv& job, std::uint64_t number) {
  return {job.address, fmt::format("weft-{}-{:x}-{}", geteuid(), fingerprint(job.name), number)};
}

class RendezvousServer final : public Rendezvous {
 public:
  RendezvousServer(const RankEnv& job, std::uint64_t number, milliseconds timeout)
      : timeout_(timeout),
        deadline_(Clock::now() + timeout),
        own_(Hello::of(job, number, deadline_)),
        clients_(job.size) {
    Listener listener(loop, endpoint_of(job, number), deadline_);
    for (;; loop.poll()) {
      listener.accept([this](Connection& client, const std::string& hello) {
        admit(std::move(client), unpacked<Hello>(hello));
      });
      std::vector<int> missing;  // a rank that has died may be started again
      for (int rank = 1; rank < job.size; ++rank) {
        if (!clients_[rank].is_open()) missing.push_back(rank);
      }
      if (missing.empty()) return;
      if (Clock::now() >= deadline_) abort(timeout_message(missing, timeout));
    }
  }

  std::vector<std::string> all_gather(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_;
    std::vector<std::string> texts{text};
    std::string reply = framed("") + framed(text);
    for (int rank = 1; rank < own_.size; ++rank) {
      const std::optional<std::string> theirs = clients_[rank].receive(deadline);
      if (!theirs) {
        abort(clients_[rank].is_open() ? timeout_message({rank}, timeout_)
                                       : fmt::format("rank {} is gone", rank));
      }
      reply += framed(texts.emplace_back(*theirs));
    }
    broadcast(reply, Clock::now() + timeout_);
    return texts;
  }

 private:
  std::string error_in(const Hello& hello) const {
    if (hello.job != own_.job)
      return "another job has its rendezvous at that address; give every machine of a job the same "
             "--job or WEFT_JOB, and each job its own port";
    if (hello.size != own_.size)
      return fmt::format("rank 0 is one of {} ranks; start as many on every machine", own_.size);
    if (hello.number != own_.number) return "rank 0 has called dist::init another number of times";
    if (hello.rank < 1 || hello.rank >= own_.size || clients_[hello.rank].is_open())
      return "a process with that rank has joined already; give each machine its own --node-rank";
    return "";
  }

  void admit(Connection client, const Hello& hello) {
    if (hello.protocol != own_.protocol) return;
    const std::string error = error_in(hello);
    client.send(error);
    if (!error.empty()) return;
    // Only this rank knows who is missing, so it must say so before any other gives up.
    deadline_ = std::min(
        deadline_, Clock::now() + std::clamp(milliseconds(hello.milliseconds_left), 0ms, timeout_));
    client.trust(max_text_bytes, 1);  // a rank waits for the reply before it sends again
    clients_[hello.rank] = std::move(client);
  }

  void broadcast(const std::string& bytes, Clock::time_point deadline) {
    for (Connection& client : clients_) client.send_bytes(bytes);
    for (Connection& client : clients_) client.flush(deadline);
  }

  [[noreturn]] void abort(const std::string& error) {
    broadcast(framed(error), Clock::now());
    throw Error(error);
  }

  milliseconds timeout_;
  Clock::time_point deadline_;
  Hello own_;
  std::vector<Connection> clients_;
};

class RendezvousClient final : public Rendezvous {
 public:
  RendezvousClient(const RankEnv& job, std::uint64_t number, milliseconds timeout)
      : size_(job.size), timeout_(timeout), endpoint_(endpoint_of(job, number)) {
    const Clock::time_point deadline = Clock::now() + timeout;
    server = Connection(loop, endpoint_, deadline);
    if (!server.wait_until_connected(deadline))
      fail("{} on {}", timeout_message({0}, timeout), endpoint_.text());
    server.trust(max_text_bytes, size_ + 2);  // a reply, and then an error
    request(packed(Hello::of(job, number, deadline)), deadline + 1s);
  }

  std::vector<std::string> all_gather(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_ + 1s;
    request(text, deadline);
    std::vector<std::string> texts(size_);
    for (std::string& theirs : texts) theirs = receive(deadline);
    return texts;
  }

 private:
  std::string receive(Clock::time_point deadline) {
    if (std::optional<std::string> text = server.receive(deadline)) return *std::move(text);
    fail("rank 0 is gone or silent, or is not what listens on {}", endpoint_.text());
  }

  void request(const std::string& text, Clock::time_point deadline) {
    server.send(text);
    if (const std::string error = receive(deadline); !error.empty()) throw Error(error);
  }

  int size_;
  milliseconds timeout_;
  Endpoint endpoint_;
};

}  // namespace

// It is the address by which this rank reached the server. On the server's own machine, it is the
// one by which the others did.
std::string Rendezvous::reachable_host(const RankEnv& job) {
  const bool is_remote = server.local_host() != server.remote_host();
  const std::vector<std::string> hosts = all_gather(is_remote ? server.remote_host() : "");
  const auto used = std::ranges::find_if_not(hosts, &std::string::empty);
  if (job.is_on_one_machine || used == hosts.end()) return "127.0.0.1";
  return is_remote ? server.local_host() : *used;
}

std::string Rendezvous::timeout_message(const std::vector<int>& ranks, Clock::duration timeout) {
  return fmt::format("rank{} {} did not arrive within {} s", ranks.size() == 1 ? "" : "s",
                     fmt::join(ranks, ", "), seconds_in(timeout));
}

std::unique_ptr<Rendezvous> start_rendezvous(const RankEnv& job, std::uint64_t number,
                                             milliseconds timeout) {
  if (job.uses_agent_store) return start_torchrun_rendezvous(job, number, timeout);
  if (job.rank == 0) return std::make_unique<RendezvousServer>(job, number, timeout);
  return std::make_unique<RendezvousClient>(job, number, timeout);
}

}  // namespace weft::dist
