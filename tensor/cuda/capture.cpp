#include "tensor/cuda/capture.h"

#include <utility>

#include "tensor/cuda/cuda_backend.h"

namespace weft::cuda {

StreamCapture::Result StreamCapture::run(cudaStream_t stream, const std::function<void()>& body) {
  admit_thread();
  std::unique_lock lock(mutex_);
  if (has_other_threads_) {
    lock.unlock();
    body();
    return {nullptr, "more than one thread uses the GPU"};
  }
  // Only the relaxed mode allows cudaMalloc, from which the graph's own memory comes.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  capturing_ = stream;
  lock.unlock();
  try {
    body();
  } catch (...) {
    interrupt("it throws");
    throw;
  }
  if (capturing_ == nullptr) return {nullptr, interruption_};
  return {end_and_launch()};
}

/// A capture only records the work, while the host goes on as if it had been queued.
StreamCapture::Graph StreamCapture::end_and_launch() {
  const std::lock_guard lock(mutex_);
  CUstream_st* const stream = std::exchange(capturing_, nullptr);
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream, &captured), "cudaStreamEndCapture");
  const std::shared_ptr<CUgraph_st> owned(captured, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, captured, 0), "cudaGraphInstantiateWithFlags");
  Graph graph(executable, [stream](cudaGraphExec_t unused) {
    cudaStreamSynchronize(stream);  // an error here is that of a kernel, and comes up again
    cudaGraphExecDestroy(unused);
  });
  check(cudaGraphLaunch(executable, stream), "cudaGraphLaunch");
  return graph;
}

void StreamCapture::interrupt(const char* reason) {
  if (std::this_thread::get_id() != first_thread_ || capturing_ == nullptr) return;
  interruption_ = reason;
  end_and_launch();
}

void StreamCapture::admit_thread() {
  if (std::this_thread::get_id() == first_thread_) return;
  const std::lock_guard lock(mutex_);
  if (capturing_ != nullptr)
    throw Error("a second thread cannot use a GPU during a capture; unset WEFT_CUDA_GRAPHS");
  has_other_threads_ = true;
}

CapturedGraph CudaBackend::capture(const std::function<void()>& body) {
  const StreamCapture::Result result = gpu_.capture().run(gpu_.stream(), body);
  if (!result.graph) return {nullptr, result.why_not};
  return {[this, graph = result.graph] {
            check(cudaGraphLaunch(graph.get(), gpu_.stream()), "cudaGraphLaunch");
          },
          {}};
}

}  // namespace weft::cuda
