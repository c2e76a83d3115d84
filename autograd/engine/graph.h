// A function as a list of primitives, found by running it once. Unlike the tape, it also has the
// ops that nothing tracks.
#pragma once

#include <map>

#include "autograd/engine/primitive.h"

namespace weft {

/// A node's inputs are indices of earlier nodes. The first nodes are the graph's arguments.
struct WEFT_API Graph {
  struct Node {
    std::shared_ptr<const Primitive> primitive = {};  ///< null for an argument or a constant
    Source where = {};
    std::vector<std::size_t> inputs = {};
    Tensor constant = {};  ///< what the function did not compute, such as a weight
  };

  /// Branches and random draws are fixed as they are now. A collective, or a batch norm in
  /// training, is an error.
  static Graph trace(const std::function<Tensor(Inputs)>& function,
                     const std::vector<Tensor>& arguments);
  /// Applies the primitives again, to the variables' present values and to other arguments of the
  /// same shapes, dtypes and devices.
  Tensor replay(const std::vector<Tensor>& arguments) const;

  std::vector<Node> nodes;
  std::vector<Array> signature;  ///< the metadata of each argument
  std::size_t output = 0;
};

/// Builds a graph from what `apply` tells it.
class Tracer {
 public:
  void add(std::shared_ptr<const Primitive> primitive, Source where, Inputs inputs,
           const Tensor& result);
  /// A tensor that is new to it becomes a constant.
  std::size_t node_of(const Tensor& x);

  Graph graph;

 private:
  /// It holds each tensor, so that no other gets its address.
  std::map<const TensorImpl*, std::pair<std::size_t, Tensor>> known_;
};

}  // namespace weft
