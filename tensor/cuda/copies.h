// Copies between the host and a GPU. They go through pinned memory, so that they are asynchronous.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "tensor/array.h"
#include "tensor/cuda/gpu.h"

namespace weft::cuda {

/// Uploads go through a ring of pinned buffers, which grows to hold all that is in flight.
///
/// A tensor's memory may still serve queued kernels under an earlier owner. So a large upload runs
/// on the upload stream into a buffer on the GPU, and the kernels' stream copies it from there.
class Uploads {
 public:
  explicit Uploads(const Gpu& gpu) : gpu_(gpu) {}

  void start(const void* host, const Array& out);
  /// Frees the buffers on the GPU, for when memory runs out. It waits for the GPU.
  void release_device_memory();

 private:
  static constexpr Index capacity = 4 << 20;

  struct Buffer {
    std::byte* on_host;
    std::byte* on_device = nullptr;  ///< null until a large upload, or if out of memory
    std::optional<Event> emptied = {};
  };

  void take_next_buffer();

  const Gpu& gpu_;
  std::mutex mutex_;
  std::list<Buffer> buffers_;  // the oldest first; the last is being filled
  Index used_ = capacity;      // of the last
};

class Downloads {
 public:
  explicit Downloads(Gpu& gpu) : gpu_(gpu) {}

  struct Download {
    Gpu* gpu;
    std::shared_ptr<std::byte> block;
    Index bytes;
    Event copied;

    /// Waits for the copy, and writes its bytes to `host`.
    void operator()(void* host) const;
  };

  Download start(const Array& x);
  void finish_now(const Array& x, void* host);

 private:
  std::shared_ptr<std::byte> borrow(Index bytes);

  Gpu& gpu_;
  std::mutex mutex_;
  std::map<Index, std::vector<std::byte*>> spare_;  // pinned blocks, by capacity
};

}  // namespace weft::cuda
