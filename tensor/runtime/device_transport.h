// Collectives that go straight from device to device. dist/collectives/communicator.h decides what
// is called, and compares each call across the ranks first.
#pragma once

#include <chrono>
#include <functional>

#include "tensor/array.h"

namespace weft {

/// A collective that overlaps a device's other work. It keeps its arrays' memory from being reused.
class Transfer {
 public:
  /// Makes the device's later work wait for the collective. The host does not wait.
  virtual ~Transfer() = default;
};

/// One rank's end of a connection between devices. Arrays are contiguous, and a collective starts
/// when the device's earlier work is done. One that fails or times out is aborted, and from then on
/// the device's downloads throw, rather than return an incomplete result.
class DeviceTransport {
 public:
  /// The number of elements of each rank. Any may be 0.
  using Counts = std::vector<std::int64_t>;

  struct Request {
    std::string name;  ///< for errors
    /// Whether the collective gives a `Transfer`. Otherwise the device's later work waits for it.
    bool overlaps = false;
  };

  /// Lets the collectives finish first, unless the transport was aborted.
  virtual ~DeviceTransport() = default;

  /// `out` may be `x`.
  virtual std::unique_ptr<Transfer> all_reduce(const Request& request, const Array& x,
                                               const Array& out) = 0;
  virtual std::unique_ptr<Transfer> all_gather(const Request& request, const Array& x,
                                               const Counts& counts, const Array& out) = 0;
  virtual std::unique_ptr<Transfer> reduce_scatter(const Request& request, const Array& x,
                                                   const Counts& counts, const Array& out) = 0;
  /// Sends the next `sent[r]` elements of `x` to rank r, and takes `received[r]` from it.
  virtual std::unique_ptr<Transfer> all_to_all(const Request& request, const Array& x,
                                               const Counts& sent, const Counts& received,
                                               const Array& out) = 0;

  /// Waits on the host until every collective has finished, and throws if one was aborted.
  virtual void finish() = 0;
  /// Aborts the collectives that have not finished, and closes the transport.
  virtual void abort(const std::string& reason) = 0;
};

struct ConnectOptions {
  int rank;
  int size;
  std::chrono::milliseconds timeout;
  /// All-gathers a string through the host.
  std::function<std::vector<std::string>(const std::string&)> exchange;
};

struct Connection {
  std::unique_ptr<DeviceTransport> transport;
  std::string reason;  ///< why there is no transport
};

}  // namespace weft
