// Collectives on arrays, each compared across the ranks before any data is trusted.
#pragma once

#include <weft/autograd/tensor.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

#include "dist/collectives/router.h"
#include "tensor/runtime/device_transport.h"

namespace weft::dist {

/// A collective call, as the ranks compare it.
struct Call {
  /// Its kind, and all that must be the same on every rank: "all_reduce(f32 [2, 3])".
  std::string what;
  std::string where;
  /// A number that may differ between ranks, such as a count of rows. Each learns the others'.
  std::int64_t count = 0;

  std::string name() const { return what + " at " + where; }
};

/// "kind(f32 [2, 3])". With `any_rows`, the first size is left out of the comparison.
Call call_on(std::string_view kind, const Array& x, bool tracked, Source where,
             bool any_rows = false);

/// Converts counts of rows of `x` to counts of elements.
DeviceTransport::Counts elements_in(std::vector<std::int64_t> rows, const Array& x);

/// Runs one group's collectives, one at a time and in the order of the calls. A rank's n-th call
/// can match only the others' n-th, since every message has a sequence number. Every rank gets
/// the same bits. Arrays on GPUs travel over a `DeviceTransport`, after the hosts have compared the
/// call, and all others over the `Transport`, where sums are taken in the order of the ranks.
class Communicator {
 public:
  struct Result {
    Array value;
    std::vector<std::int64_t> counts;  ///< each rank's `Call::count`
  };
  /// A flat array, and this rank's slice of it in memory of its own.
  struct ShardedArray {
    Array part;
    Array whole;
    DeviceTransport::Counts counts;  ///< the length of each rank's slice
  };

  Communicator(std::unique_ptr<Transport> transport, std::chrono::milliseconds timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Each rank's number in the whole job, by which errors name it.
  const std::vector<int>& job_ranks() const { return transport_->job_ranks; }
  const Transport& transport() const { return *transport_; }
  /// What this rank has sent through the transport.
  std::int64_t bytes_sent() const { return router_.bytes_sent; }
  std::int64_t messages_sent() const { return router_.messages_sent; }
  /// The number of calls so far, which is the same on every rank.
  std::uint64_t calls() const { return calls_; }

  /// Sets the timeout of later calls, and returns the previous one.
  std::chrono::milliseconds exchange_timeout(std::chrono::milliseconds timeout) {
    return timeout_.exchange(timeout);
  }

  Result all_reduce(const Call& call, const Array& x);
  /// Concatenates the ranks' rows. The call's count is this rank's number of rows.
  Result all_gather(Call call, const Array& x);
  /// The ranks' `x`, all of one shape, along a new dimension 0.
  Result all_stack(const Call& call, const Array& x);
  /// The sum of the ranks' `x`, of which rank r gets the r-th slice of `rows[r]` rows.
  Array reduce_scatter(const Call& call, const Array& x, const std::vector<std::int64_t>& rows);
  /// Sends the next `rows[r]` rows to rank r. The counts are the rows that came from each.
  Result all_to_all(const Call& call, const Array& x, const std::vector<std::int64_t>& rows);
  /// Every rank's bytes, of any length.
  std::vector<std::string> all_gather_bytes(const Call& call, std::string_view bytes);

  // These run on another thread or stream, and later calls wait for them.

  /// Sums a contiguous array in place.
  std::shared_future<void> start_all_reduce(Call call, const Array& x);
  /// Fills each whole with the ranks' parts.
  std::shared_future<void> start_all_gather(Call call, std::vector<ShardedArray> arrays);
  /// Fills each part with its slice of the sum of the ranks' wholes.
  std::shared_future<void> start_reduce_scatter(Call call, std::vector<ShardedArray> arrays);

  /// Makes this and every later call throw `message`. All ranks must do so together.
  [[noreturn]] void abandon(const std::string& message);
  void leave(const std::string& where);
  bool has_left() const { return has_left_; }

 private:
  /// What each rank sent with its call.
  struct Replies {
    std::vector<std::int64_t> counts;
    std::vector<std::string> payloads;
  };

  using OverLink = std::function<std::unique_ptr<Transfer>(
      DeviceTransport&, const DeviceTransport::Request&, const ShardedArray&)>;
  using OverHost = std::function<void(const Call&, const std::vector<ShardedArray>&)>;

  /// A payload up to this size travels with the comparison, and so costs no second exchange.
  /// Every rank receives all the payloads, so the size falls in a large group.
  std::size_t inline_bytes() const { return (256 << 10) / std::max(size_, 8); }

  std::shared_future<void> start(Call call, std::vector<ShardedArray> arrays,
                                 const OverLink& on_link, OverHost on_host);
  void run(const Call& call, const std::function<void()>& collective);
  void run_after_queue(const Call& call, const std::function<void()>& collective);
  void wait_for_queue();
  void work();

  DeviceTransport* link_for(const Call& call, const Array& x);
  Result over_link(const Call& call,
                   const std::function<Array(const DeviceTransport::Counts&)>& collective);

  Replies compare(const Call& call, std::span<const std::byte> payload);
  [[noreturn]] void report_disagreement(const Call& call, int other);
  Result gather_rows(const Call& call, const Array& x, bool is_count_rows);
  std::vector<std::int64_t> sum_into(const Call& call, const Array& x, const Array& total);
  void sum_by_messages(const Array& x, const Array& total);
  void sum_in_shared_memory(const Array& x, const Array& total, const Transport::Incoming& buffers);
  void reduce_own_part(const std::vector<Array>& parts, const Array& total);

  std::unique_ptr<Transport> transport_;
  int rank_;
  int size_;
  std::chrono::milliseconds link_timeout_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::uint64_t calls_ = 0;
  bool has_left_ = false;
  std::optional<Device> linked_;  // the GPU for which the ranks have tried to make a link
  std::unique_ptr<DeviceTransport> link_;

  // These belong to whichever thread is running a collective.
  Router router_;
  std::uint64_t compared_ = 0;
  std::string failure_;
  bool has_lost_peer_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> queue_;  // the first stays in it while it runs
  bool stopping_ = false;
  std::thread worker_;
};

}  // namespace weft::dist
