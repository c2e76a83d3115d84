// A meeting in the key-value store of torchrun's agent, which owns the only port that the ranks are
// told of. Its protocol is private to PyTorch, so WEFT_ADDRESS can take its place.
#include "dist/rendezvous/rendezvous.h"

namespace weft::dist {
namespace {

enum class Request : std::uint8_t { validate = 0, set = 1, get = 3, wait = 6 };
constexpr std::uint32_t agents_magic = 0x3C85F7CE;

class AgentMeeting final : public Rendezvous {
 public:
  AgentMeeting(const RankEnv& job, std::uint64_t number, std::chrono::milliseconds timeout)
      : job_(job),
        number_(number),
        timeout_(timeout),
        socket_(Socket::connect({job.address}, Clock::now() + timeout)) {
    if (!socket_.is_open() ||
        !socket_.send(packed(Request::validate) + packed(agents_magic), Clock::now() + timeout))
      lose();
  }

  std::vector<std::string> share(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_;
    ++round_;
    if (!socket_.send(packed(Request::set) + key_of(job_.rank) + framed(text), deadline)) lose();
    std::vector<std::string> texts;
    for (int rank = 0; rank < job_.size; ++rank) {
      std::string is_there;
      socket_.send(packed(Request::wait) + packed<std::uint64_t>(1) + key_of(rank), deadline);
      if (!socket_.receive(is_there, 1, deadline)) {
        if (Clock::now() < deadline) lose();
        throw Error(lateness({rank}, timeout_));
      }
      socket_.send(packed(Request::get) + key_of(rank), deadline);
      const std::optional<std::string> theirs = receive_text(socket_, deadline);
      if (!theirs) lose();
      texts.push_back(*theirs);
    }
    return texts;
  }

  const Socket& socket() const override { return socket_; }

 private:
  std::string key_of(int rank) const {
    return framed(
        fmt::format("/weft/{:x}/{}/{}/{}", fingerprint(job_.name), number_, round_, rank));
  }

  [[noreturn]] void lose() const {
    fail(
        "torchrun's agent on {} does not answer as expected; set {} to a free HOST:PORT on rank "
        "0's machine",
        job_.address->text(), address_variable);
  }

  RankEnv job_;
  std::uint64_t number_;
  std::chrono::milliseconds timeout_;
  Socket socket_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_at_agent(const RankEnv& job, std::uint64_t number,
                                          std::chrono::milliseconds timeout) {
  return std::make_unique<AgentMeeting>(job, number, timeout);
}

}  // namespace weft::dist
