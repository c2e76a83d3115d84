// Stand-ins for stream capture and graphs. A capture runs nothing, and a graph keeps each launch's
// arguments and addresses as they were. A graph's launch counts as one.
#include "tests/emulated/machine.h"
#include "tests/emulated/streams.h"

using namespace weft::emulated;

using Nodes = std::vector<std::function<void()>>;

struct CUgraph_st {
  Nodes nodes;
};

struct CUgraphExec_st {
  Nodes nodes;
  Mark last_launch = {};
};

namespace {

cudaError_t call(const char* name, const std::function<void()>& body) {
  return answer(name, cudaErrorInvalidValue, [&] {
    body();
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call(__func__, [&] {
    require(mode == cudaStreamCaptureModeRelaxed,
            "the modes that forbid cudaMalloc are not emulated");
    begin_capture(stream);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(__func__, [&] { *graph = new CUgraph_st{end_capture(stream)}; });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return call(__func__, [&] {
    require(flags == 0, "no flag is emulated");
    *executable = new CUgraphExec_st{graph->nodes};
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(__func__, [&] {
    enqueue(stream, [executable] {
      for (const std::function<void()>& node : executable->nodes) node();
    });
    executable->last_launch = end_of(stream);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  if (is_unloading()) return cudaErrorCudartUnloading;
  return call(__func__, [&] {
    require(is_reached(executable->last_launch), "a launch of the graph is still queued");
    delete executable;
  });
}
