// The rendezvous in the TCPStore of torchrun's agent, which owns the only port that the ranks are
// told of. Its protocol is private to PyTorch, so WEFT_ADDRESS can take its place.
#include "dist/rendezvous/rendezvous.h"

namespace weft::dist {
namespace {

enum class StoreRequest : std::uint8_t { validate = 0, set = 1, get = 3, wait = 6 };
constexpr std::uint32_t store_magic = 0x3C85F7CE;

class TorchrunRendezvous final : public Rendezvous {
 public:
  TorchrunRendezvous(const RankEnv& job, std::uint64_t number, std::chrono::milliseconds timeout)
      : job_(job), number_(number), timeout_(timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    server = Connection(loop, {job.address}, deadline);
    if (!server.wait_until_connected(deadline)) fail_without_store();
    server.send_bytes(packed(StoreRequest::validate) + packed(store_magic));
  }

  std::vector<std::string> all_gather(const std::string& text) override {
    const Clock::time_point deadline = Clock::now() + timeout_;
    ++round_;
    server.send_bytes(packed(StoreRequest::set) + key_of(job_.rank) + framed(text));
    std::vector<std::string> texts;
    for (int rank = 0; rank < job_.size; ++rank) {
      server.send_bytes(packed(StoreRequest::wait) + packed<std::uint64_t>(1) + key_of(rank));
      if (!server.receive_bytes(1, deadline) && server.is_open())
        throw Error(timeout_message({rank}, timeout_));
      server.send_bytes(packed(StoreRequest::get) + key_of(rank));
      const auto size = unpacked<std::uint64_t>(receive(sizeof(std::uint64_t), deadline));
      texts.push_back(receive(size, deadline));
    }
    return texts;
  }

 private:
  std::string key_of(int rank) const {
    return framed(
        fmt::format("/weft/{:x}/{}/{}/{}", fingerprint(job_.name), number_, round_, rank));
  }

  std::string receive(std::uint64_t size, Clock::time_point deadline) {
    auto bytes = size > max_text_bytes ? std::nullopt : server.receive_bytes(size, deadline);
    if (!bytes) fail_without_store();
    return *std::move(bytes);
  }

  [[noreturn]] void fail_without_store() const {
    fail(
        "torchrun's agent on {} does not answer as expected; set {} to a free HOST:PORT on rank "
        "0's machine",
        job_.address->text(), address_variable);
  }

  RankEnv job_;
  std::uint64_t number_;
  std::chrono::milliseconds timeout_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> start_torchrun_rendezvous(const RankEnv& job, std::uint64_t number,
                                                      std::chrono::milliseconds timeout) {
  return std::make_unique<TorchrunRendezvous>(job, number, timeout);
}

}  // namespace weft::dist
