#pragma once

#include <weft/autograd/tensor.h>

#include <chrono>
#include <optional>

namespace weft::detail {
class GroupImpl;
}

namespace weft::dist {

/// This rank's part of some items: the indices from `begin` up to but not including `end`.
struct Share {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
};

/// A process group: the ranks that compute together. Copies are the same group.
///
/// Every rank must make the same collective calls in the same order, from one thread at a time.
/// Each call is compared across the ranks and has a timeout, so ranks that disagree get an error.
/// After such an error the group is unusable.
class WEFT_API Group {
 public:
  /// This process alone.
  Group() = default;

  /// This process's number in the group, from 0.
  int rank() const;
  /// The number of ranks.
  int size() const;
  /// The device that this rank should compute on: a GPU of its own, one that it shares if there are
  /// more ranks than GPUs, or the CPU if there is none.
  Device device() const;

  /// Splits `count` items over the ranks, in order and as evenly as possible. A share may be empty.
  Share share(std::int64_t count) const;

  /// A collective: the ranks that pass the same `colour`, in their order, as a group of their own.
  /// It has this group's options and uses its connections, so a lost rank fails both. Only a call
  /// of its `leave` is compared, and not the end of its last use.
  Group split(std::int64_t colour, Source where = Source::current()) const;

  /// Waits for the others to leave too, and throws if one of them made a collective call instead.
  /// Without this call a rank leaves when its last use of the group ends, where it can only print
  /// that error. Those that take longer than the timeout to leave are not waited for.
  void leave(Source where = Source::current()) const;

 private:
  friend class detail::GroupImpl;
  std::shared_ptr<detail::GroupImpl> state_;
  int local_rank_ = 0;  // among the job's ranks on this machine
};

/// For `init`. Every rank must give the same `bucket_bytes` and `overlap`.
struct InitOptions {
  /// How long a collective waits for the other ranks. By default, `WEFT_TIMEOUT` seconds, or 300.
  std::optional<std::chrono::milliseconds> timeout = {};
  /// Gradients are reduced in buckets of up to this size. A larger one has a bucket to itself.
  std::int64_t bucket_bytes = 4 << 20;
  /// Whether buckets are reduced, and shards gathered, while the ranks compute. Without that a
  /// sharded model takes less memory and more time.
  bool overlap = true;
};

/// The process group of the ranks that `weft run`, torchrun, mpirun or srun started, after their
/// rendezvous. In a program that was started without a launcher, it is a group of one.
WEFT_API Group init(InitOptions options = {});

}  // namespace weft::dist
