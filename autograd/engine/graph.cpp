#include "autograd/engine/graph.h"

namespace weft {

std::size_t Tracer::node_of(const Tensor& x) {
  const auto [found, is_new] =
      known_.try_emplace(x.defined() ? &TensorImpl::of(x) : nullptr, graph.nodes.size(), x);
  if (is_new) graph.nodes.push_back({.constant = x});
  return found->second.first;
}

void Tracer::add(std::shared_ptr<const Primitive> primitive, Source where, Inputs inputs,
                 const Tensor& result) {
  if (primitive->traits.group)
    fail("trace: {} is a collective, which cannot be replayed", primitive->traits.name);
  Graph::Node node{std::move(primitive), where};
  for (const Tensor& input : inputs) node.inputs.push_back(node_of(input));
  const std::size_t index = node_of(result);
  graph.nodes[index] = std::move(node);
}

Graph Graph::trace(const std::function<Tensor(Inputs)>& function,
                   const std::vector<Tensor>& arguments) {
  Tracer tracer;
  for (const Tensor& argument : arguments) {
    if (tracer.node_of(argument) != tracer.graph.signature.size())
      fail("trace: one tensor is given as two arguments");
    tracer.graph.nodes.back().constant = {};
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
