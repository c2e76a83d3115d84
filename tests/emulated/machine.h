// What the stand-ins for NVIDIA's libraries share: the emulated device's memory and streams, and a
// way to refuse a call that its manual forbids.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>

namespace weft::emulated {

/// Held during every call, except while one waits.
std::mutex& machine_mutex();

/// A call breaks a rule of its manual.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw Refusal(rule);
}

/// Runs the body of a call, which returns its status. A refusal is printed, and becomes `refused`.
template <class Status>
Status answer(const char* call, Status refused, const auto& body) {
  const std::lock_guard lock(machine_mutex());
  try {
    return body();
  } catch (const Refusal& refusal) {
    std::fprintf(stderr, "the emulated device refuses %s: %s\n", call, refusal.what());
    return refused;
  }
}

/// Ends the process, for what goes wrong while a stream runs and so has no call to refuse.
[[noreturn]] void crash(const std::string& reason);

/// Whether the process is ending, and has passed the point at which the real runtime unloads.
bool is_unloading();

/// Whether WEFT_EMULATED_FAULT has this value. Each stand-in names the faults that it can show.
bool has_fault(const std::string& name);

/// Whether WEFT_EMULATED_DRY is set. Launches are then checked and counted but do not run,
/// downloads give zeros, and the device has 256 GiB, which nothing touches.
bool is_dry();

/// Whether the device has the memory free that a library takes for itself.
bool has_room_for_library();

/// The calling thread's, as `cudaSetDevice` left it.
int current_device();

/// Refuses unless the bytes lie in one live allocation of the current device, suitably aligned.
/// An operand, unlike a workspace, counts among the bytes of the next launch.
void require_device_memory(const void* start, std::size_t bytes, std::size_t alignment,
                           bool is_operand = true);

/// Queues `work`, which runs as late as it may. Only such work can touch the device's memory: for
/// the host that is a segmentation fault. Refuses a stream that is not the current device's, and
/// the default stream, with which weft's streams do not order.
void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace weft::emulated
