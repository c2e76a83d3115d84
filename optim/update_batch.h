// Multi-tensor updates: the parameters of a step share as few of a backend's calls as they can.
#pragma once

#include "autograd/distributed/sharding.h"
#include "tensor/fused.h"

namespace weft::optim {

/// Collects the updates of one step, which have one formula, learning rate and array of steps.
class UpdateBatch {
 public:
  /// They are those of `MultiTensorUpdate`, on any device.
  explicit UpdateBatch(Array lr, Array steps = {}) : lr_(std::move(lr)), steps_(std::move(steps)) {}

  struct Options {
    Array clip_factor = {};
    /// Whether to measure the norms of a layer-wise formula.
    bool has_trust_ratio = false;
    /// Those norms are then summed over the ranks that hold the other parts.
    const ShardSpec* shard_spec = nullptr;
  };

  void add(const formulas::Update& formula, ParameterUpdate parameter, const Options& options);
  /// Runs the kernels, once. With a trust ratio on parts of parameters, it is a collective.
  void run();

 private:
  struct Call {
    MultiTensorUpdate update;
    const void* clip_factor;
    bool has_trust_ratio;
  };
  /// Adjacent parameters of one call.
  struct Rows {
    std::size_t call;
    Index begin;
    Index end;
  };

  void sum_squares_over(ProcessGroup& group, const std::vector<Rows>& parts) const;

  Array lr_;
  Array steps_;
  std::vector<Call> calls_;
  /// The parameters that each group holds in parts, in the order of `add`, which its ranks share.
  ByGroup<std::vector<Rows>> parts_;
};

/// The scalar as a kernel on `device` takes it: by value if it is on the CPU.
inline Array for_kernel(const Array& scalar, Device device) {
  return scalar.device().is_cpu() ? scalar : scalar.to(device);
}

}  // namespace weft::optim
