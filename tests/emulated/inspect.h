// What tests can ask of the emulated device, and could not of a GPU.
#pragma once

#include <cstdint>
#include <functional>

namespace weft::emulated {

/// Totals for this process.
struct Counts {
  std::int64_t allocations = 0;  ///< and frees, of device or pinned memory
  std::int64_t uploads = 0;
  /// The bytes of uploads that queue behind a kernel or a wait, and so cannot run beside them.
  std::int64_t serialized_upload_bytes = 0;
  std::int64_t launches = 0;  ///< kernels and copies, those of the libraries included
  /// For each launch, the size of every block of the device's memory that it is given, once.
  std::int64_t bytes = 0;
  std::int64_t collectives = 0;  ///< NCCL's
  std::int64_t events = 0;       ///< that were created
  std::int64_t waits = 0;        ///< calls in which the host waited for the device
  std::int64_t stalls = 0;       ///< waits that left their stream with nothing to do
};

Counts counts();

/// Calls `body`, and returns a function that queues the same launches again, with the same
/// arguments and addresses, as a CUDA graph would.
std::function<void()> record(const std::function<void()>& body);

/// From now on this process's collectives are queued but never start, as on a GPU that hangs.
/// NCCL may report that as an error, or not notice.
void hang_collectives(bool is_reported = false);

}  // namespace weft::emulated
