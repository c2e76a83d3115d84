// DiLoCo's outer parameters, which the public API calls the anchor, and its outer optimizer.
//
// The anchor and the optimizer's state are sharded over the worker's ranks, however the model is
// placed. So each rank has rows of its own to send, and a slow link carries each element once.
#pragma once

#include <weft/optim/local_sgd.h>

namespace weft::optim {

class OuterModel {
 public:
  /// A tied variable counts under its first name. Without `outer`, all variables are averaged.
  OuterModel(const NamedTensors& variables, const dist::Group& group, const RoundOptions& options,
             const OuterOptimizer& outer);

  /// What all workers must have in common, in words.
  std::string describe() const;
  Tensor of(const Tensor& variable) const;
  Optimizer* outer() const { return outer_.get(); }

  /// Anchor minus weights, for one fragment or all: this rank's rows, on the host, ready to send.
  NamedTensors pseudo_gradients(std::optional<std::int64_t> fragment) const;
  /// Moves the anchors by their mean pseudo-gradients. The optimizer steps only that fragment's.
  void step(const NamedTensors& means, std::optional<std::int64_t> fragment);
  /// weights = blend · weights + (1 - blend) · anchor, for the variables named.
  void pull_weights(const NamedTensors& names, double blend);
  /// Resets the weights to the anchor. A variable without one gets 0 where it is not finite.
  void reset_to_outer();

  /// These convert between this rank's rows of a pseudo-gradient and the whole of it.
  Tensor gathered(const std::string& name, const Tensor& rows) const;
  Tensor own_rows(const std::string& name, const Tensor& whole) const;

  /// The names start with "variable.", "outer.anchor." and "outer.optimizer.".
  void save(NamedTensors& state) const;
  void load(const NamedTensors& state);

 private:
  struct Entry {
    Tensor variable;
    Tensor anchor = {};  // undefined for a variable that is not shared
    DType sent_dtype = DType::f32;
    bool is_trained = false;
    std::int64_t fragment = 0;
  };

  void assign_fragments(std::int64_t fragments);

  std::map<std::string, Entry> entries_;
  std::unique_ptr<Optimizer> outer_;
};

/// Adds `part` to `state`, with the prefix before each name.
void add_under(NamedTensors& state, const std::string& prefix, const NamedTensors& part);
/// The tensors whose names have the prefix, without it.
NamedTensors part_under(const NamedTensors& state, const std::string& prefix);

}  // namespace weft::optim
