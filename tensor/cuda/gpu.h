// One GPU as the runtime shows it: its streams, events, and asynchronous errors.
#pragma once

#include <cuda_runtime_api.h>
#include <weft/tensor/device.h>
#include <weft/tensor/error.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tensor/cuda/capture.h"
#include "tensor/kernels/portable.h"

namespace weft::cuda {

/// Throws an `Error` that names the call, unless it succeeded.
void check(cudaError_t status, const char* call);

/// A point in a stream: all the work that was queued there before this was made.
class Event {
 public:
  explicit Event(cudaStream_t stream);

  bool is_reached() const;
  /// The host waits.
  void wait() const;
  /// Work that is queued on `stream` from now on waits.
  void make_wait(cudaStream_t stream) const;

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// Where a kernel records an index that is out of range. It is host memory that the GPU can write.
struct IndexError {
  Index op;  ///< 0 if there is no error
  Index index;
  Index size;
};

/// What a kernel checks its indices with.
struct IndexCheck {
  volatile IndexError* fault;
  Index op;
  Index size;
};

/// Its functions may be called from any thread.
class Gpu {
 public:
  explicit Gpu(int index);

  Device device() const { return Device::cuda(index_); }
  int multiprocessors() const { return properties_.multiProcessorCount; }
  const cudaDeviceProp& properties() const { return properties_; }
  /// Throws an `InputError` on a card that is older than sm_80, and so lacks this number format.
  void require_ampere(const char* format) const;

  /// Makes this GPU the calling thread's current one. Asking for a stream does so too.
  void select() const;
  /// Where all tensors' memory is allocated, and all kernels run.
  cudaStream_t stream() const { return selected(stream_); }
  /// Where collectives run. All groups share it, so every GPU runs them in the order of the calls.
  cudaStream_t side_stream() const { return selected(side_stream_); }
  /// Where large uploads run, overlapping the kernels.
  cudaStream_t upload_stream() const { return selected(upload_stream_); }

  StreamCapture& capture() const { return capture_; }

  /// Null if the GPU is out of memory.
  std::byte* allocate(Index bytes) const;
  /// Waits for the kernels' stream first.
  void release(void* block) const;
  /// NVIDIA's libraries allocate memory of their own, and cannot use what the allocator has cached.
  /// If little is free, this empties that cache and returns true.
  bool make_room() const;
  /// Calls `attempt` again if it throws and memory can be freed. The status does not show the
  /// cause, since the libraries report a lack of memory under many names.
  void retry_with_room(const auto& attempt) const {
    try {
      attempt();
    } catch (const Error&) {
      if (!make_room()) throw;
      attempt();
    }
  }

  /// Counters in the GPU's memory, four for each multiprocessor, by which a kernel's blocks find
  /// out which of them ends last. Every kernel finds them at 0, and leaves them so.
  unsigned* block_counters() const { return block_counters_; }

  IndexCheck index_check(const char* op, Index size);
  /// Makes `throw_failure` throw this from now on: any later result may be corrupt.
  void add_failure(const std::string& message);
  /// Throws what has gone wrong in the work so far. Call it between a wait and the use of a result.
  void throw_failure();

 private:
  cudaStream_t selected(cudaStream_t stream) const;

  int index_;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  cudaStream_t side_stream_ = nullptr;
  cudaStream_t upload_stream_ = nullptr;
  unsigned* block_counters_ = nullptr;

  mutable StreamCapture capture_;

  std::mutex mutex_;
  volatile IndexError* fault_ = nullptr;
  IndexError* fault_on_device_ = nullptr;
  std::vector<std::string> ops_;  // `IndexError::op` counts these from 1
  std::string failure_;
};

}  // namespace weft::cuda
