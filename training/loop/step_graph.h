// The trainer's step as a CUDA graph, which WEFT_CUDA_GRAPHS=1 asks for.
//
// A replay runs none of the step's host code. So the step's work must depend on nothing that
// changes on the host, and all memory that the graph uses must stay where it is, and its own.
#pragma once

#include <weft/training/method.h>

#include "tensor/backend.h"
#include "tensor/runtime/allocator.h"

namespace weft::detail {

class StepGraph {
 public:
  struct Conditions {
    bool keeps_images;
    bool has_fixed_groups;
  };
  /// Null unless graphs are asked for. If this run cannot have one, it prints why.
  static std::shared_ptr<StepGraph> make(const training::Settings& settings,
                                         const training::Method& method, Device device,
                                         const dist::Group& group, Conditions conditions);

  StepGraph(std::vector<Tensor> variables, Device device);
  StepGraph(const StepGraph&) = delete;
  StepGraph& operator=(const StepGraph&) = delete;
  ~StepGraph();

  /// Calls `step`, or replays it if this one is to do the same work as the other usual ones. The
  /// result is that of `step`, and is overwritten by the next replay.
  Tensor take(const std::function<Tensor()>& step, bool is_usual);
  /// For when state beyond the method's variables may have been shared or replaced.
  void forget();

 private:
  /// A variable, as it was just before the capture.
  struct Watched {
    Tensor variable;
    const void* address = nullptr;
    std::uint64_t writes = 0;
    bool is_trainable = false;
    bool is_written_by_step = false;
  };

  void capture(const std::function<Tensor()>& step);
  bool is_still_valid() const;

  std::vector<Watched> watched_;
  Device device_;
  std::unique_ptr<Allocator> pool_;  // of the graph's temporaries, which nothing else may get
  std::function<void()> replay_;
  Tensor result_;
  bool used_tf32_ = false;
  int warm_steps_ = 0;
  bool is_refused_ = false;
};

}  // namespace weft::detail
