#include "autograd/engine/graph.h"

namespace weft {

std::size_t Tracer::node_of(const Tensor& x) {
  const auto [found, is_new] =
      known_.try_emplace(x.defined() ? &TensorImpl::of(x) : nullptr, graph.nodes.size(), x);
  if (is_new)
    graph.nodes.push_back({.meta = x.defined() ? meta_of(x).meta() : Array(), .constant = x});
  return found->second.first;
}

void Tracer::check_read(const char* op, const Tensor& x) {
  const Tracer* tracer = context().active.tracer;
  if (tracer == nullptr) return;
  const auto found = tracer->known_.find(TensorImpl::peek(x));
  if (found == tracer->known_.end()) return;
  const Graph::Node& node = tracer->graph.nodes[found->second.first];
  if (!node.varies) return;
  fail(
      "trace: {} takes the elements of {}, and they differ from call to call; keep them in "
      "tensors, "
      "and use where() in place of a branch",
      op,
      node.primitive ? fmt::format("{} at {}", node.primitive->traits.name, to_string(node.where))
                     : "the input");
}

void Tracer::add(std::shared_ptr<const Primitive> primitive, Source where, Inputs inputs,
                 const Tensor& result) {
  if (primitive->traits.group)
    fail("trace: {} is a collective, which cannot be replayed", primitive->traits.name);
  Graph::Node node{std::move(primitive), where};
  for (const Tensor& input : inputs) node.inputs.push_back(node_of(input));
  const auto varies = [&](std::size_t input) { return graph.nodes[input].varies; };
  node.varies = inputs.empty() || std::ranges::any_of(node.inputs, varies);  // a draw has no inputs
  node.meta = meta_of(result).meta();
  if (!node.varies) node.constant = result;
  const std::size_t index = node_of(result);
  graph.nodes[index] = std::move(node);
  std::erase_if(known_,
                [](const auto& entry) { return TensorImpl::is_only_copy(entry.second.second); });
}

Graph Graph::trace(const std::function<Tensor(Inputs)>& function,
                   const std::vector<Tensor>& arguments, UsesTwin uses_twin) {
  Tracer tracer;
  tracer.uses_twin = uses_twin;
  for (const Tensor& argument : arguments) {
    if (tracer.node_of(argument) != tracer.graph.signature.size())
      fail("trace: one tensor is given as two arguments");
    tracer.graph.nodes.back().constant = {};
    tracer.graph.nodes.back().varies = true;
    tracer.graph.signature.push_back(array_of(argument).meta());
  }
  const Scoped tracing(context().active.tracer, &tracer);
  tracer.graph.output = tracer.node_of(function(arguments));
  return std::move(tracer.graph);
}

Tensor Graph::replay(const std::vector<Tensor>& arguments) const {
  if (arguments.size() != signature.size())
    fail("replay: the graph takes {} arguments, got {}", signature.size(), arguments.size());
  for (std::size_t i = 0; const Array& traced : signature) {
    const Tensor& x = arguments[i++];
    if (x.shape() != traced.shape() || x.dtype() != traced.dtype() || x.device() != traced.device())
      fail("replay: the graph was traced for {} {} on {}, got {} {} on {}", traced.dtype(),
           traced.shape(), traced.device(), x.dtype(), x.shape(), x.device());
  }
  const MixedPrecision autocast(false);  // the casts are among the nodes
  std::vector<Tensor> values = arguments;
  for (const Node& node : std::span(nodes).subspan(signature.size())) {
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::size_t input : node.inputs) inputs.push_back(values[input]);
    values.push_back(node.primitive ? apply(node.primitive, node.where, inputs) : node.constant);
  }
  return values[output];
}

}  // namespace weft
