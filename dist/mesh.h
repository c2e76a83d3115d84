// Connections between all ranks, over Gloo. This is the only file pair that knows Gloo.
#pragma once

#include <weft/tensor/error.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace gloo {
class Context;
}

namespace weft::dist {

using Clock = std::chrono::steady_clock;

/// How to find the other ranks: each leaves its address in `folder`, which only this user can read.
struct Rendezvous {
  std::filesystem::path folder;
  std::uint64_t group;  ///< tells apart the groups that one job makes
  int rank;
  int size;
  std::chrono::milliseconds timeout;
};

/// A rank has died, or missed the deadline.
class PeerLost : public Error {
 public:
  using Error::Error;
};

class Mesh {
 public:
  explicit Mesh(const Rendezvous& rendezvous);

  /// Sends `out[r]` to every other rank r, and receives from it into `in[r]`. A message may be
  /// shorter than its buffer; where one end is empty the other must be too. If this throws, the
  /// connections are closed, so that the other ranks need not wait for their deadlines.
  void exchange(const std::vector<std::span<const std::byte>>& out,
                const std::vector<std::span<std::byte>>& in, Clock::time_point deadline);

  void close() { context_ = nullptr; }

 private:
  std::shared_ptr<gloo::Context> context_;
  std::chrono::milliseconds timeout_;
  std::uint32_t round_ = 0;
};

}  // namespace weft::dist
