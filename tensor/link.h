// Collectives that go straight from device to device. dist/collectives/communicator.h decides what
// is called, and compares each call across the ranks first.
#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "tensor/array.h"

namespace weft {

/// A collective that runs beside a device's other work. It holds on to its arrays, so that their
/// memory goes to nothing else.
class Transfer {
 public:
  /// Makes the device's later work wait for the collective. The host does not wait.
  virtual ~Transfer() = default;
};

/// One rank's end of a connection between devices. Arrays are contiguous, and a collective starts
/// when the device's earlier work is done. One that fails or misses its deadline is given up, and
/// from then on the device's downloads throw, rather than show a result that is not whole.
class Link {
 public:
  /// The elements that belong to each rank. Any may be 0.
  using Counts = std::vector<std::int64_t>;

  /// Lets the collectives finish first, unless the link was aborted.
  virtual ~Link() = default;

  /// `name` is for errors. `out` may be `x`.
  virtual std::unique_ptr<Transfer> all_reduce(const std::string& name, const Array& x,
                                               const Array& out) = 0;
  virtual std::unique_ptr<Transfer> all_gather(const std::string& name, const Array& x,
                                               const Counts& counts, const Array& out) = 0;
  virtual std::unique_ptr<Transfer> reduce_scatter(const std::string& name, const Array& x,
                                                   const Counts& counts, const Array& out) = 0;
  /// Sends the next `sent[r]` elements of `x` to rank r, and takes `received[r]` from it.
  virtual std::unique_ptr<Transfer> all_to_all(const std::string& name, const Array& x,
                                               const Counts& sent, const Counts& received,
                                               const Array& out) = 0;

  /// Waits on the host until every collective has finished, and throws if one was given up.
  virtual void finish() = 0;
  /// Gives up those that have not finished, and ends the link.
  virtual void abort(const std::string& reason) = 0;
};

struct LinkOptions {
  int rank;
  int size;
  std::chrono::milliseconds timeout;
  /// Takes this rank's text to the others over the host, and returns every rank's.
  std::function<std::vector<std::string>(const std::string&)> exchange;
};

struct Connection {
  std::unique_ptr<Link> link;
  std::string obstacle;  ///< why there is no link
};

}  // namespace weft
