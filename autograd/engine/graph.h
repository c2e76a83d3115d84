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
    Array meta = {};       ///< the result's shape and dtype
    bool varies = false;   ///< whether it depends on an argument or on a random draw
    Tensor constant = {};  ///< its value if it does not vary, such as a weight
  };
  /// Whether a primitive's twin is traced in its place.
  using UsesTwin = bool (*)(const Primitive&);

  /// Random draws are fixed as they are now. These are errors: a collective, a batch norm in
  /// training, writing a variable, and reading on the host a value that varies.
  static Graph trace(const std::function<Tensor(Inputs)>& function,
                     const std::vector<Tensor>& arguments, UsesTwin uses_twin = nullptr);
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
  /// Call it when the elements of `x` leave the ops. It throws if they vary in a running trace,
  /// which could not follow them.
  static void check_read(const char* op, const Tensor& x);

  Graph graph;
  Graph::UsesTwin uses_twin = nullptr;

 private:
  /// It holds each tensor that is in use, so that no other gets its address.
  std::map<const TensorImpl*, std::pair<std::size_t, Tensor>> known_;
};

/// Whether `custom_op` made it, whose name may be that of a built-in op.
bool is_custom(const Primitive& primitive);

}  // namespace weft
