// Stream capture: a stream's work becomes a CUDA graph, which one launch runs again.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace weft::cuda {

class StreamCapture {
 public:
  using Graph = std::shared_ptr<CUgraphExec_st>;
  struct Result {
    Graph graph;
    const char* why_not = "";  ///< if there is no graph
  };

  /// Calls `body`, whose work on `stream` runs once, whether or not it becomes a graph.
  Result run(cudaStream_t stream, const std::function<void()>& body);
  /// Comes before any work that cannot be captured or replayed. If a capture is under way, this
  /// ends it and launches what it has, so that the rest of its body runs as usual.
  void interrupt(const char* reason);
  /// Comes before any use of the GPU, since a capture would take in all threads' work. For a second
  /// thread it throws during a capture, and otherwise rules out later ones.
  void admit_thread();

 private:
  Graph end_and_launch();

  std::thread::id first_thread_ = std::this_thread::get_id();
  const char* interruption_ = "";
  std::mutex mutex_;
  bool has_other_threads_ = false;
  cudaStream_t capturing_ = nullptr;  // only the first thread writes it
};

}  // namespace weft::cuda
