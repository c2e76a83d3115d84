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
  Graph::Node node{std::move(primitive), where};
  for (const Tensor& input : inputs) node.inputs.push_back(node_of(input));
  const std::size_t index = node_of(result);
  graph.nodes[index] = std::move(node);
}

Graph Graph::trace(const std::function<Tensor(Inputs)>& function,
                   const std::vector<Tensor>& arguments) {
  Tracer tracer;
  for (const Tensor& argument : arguments) {
    if (tracer.node_of(argument) != tracer.graph.argument_count++)
      fail("trace: one tensor is given as two arguments");
    tracer.graph.nodes.back().constant = {};
  }
  const Scoped tracing(context().active.tracer, &tracer);
  tracer.graph.output = tracer.node_of(function(arguments));
  return std::move(tracer.graph);
}

Tensor Graph::replay(const std::vector<Tensor>& arguments) const {
  if (arguments.size() != argument_count)
    fail("replay: the graph takes {} arguments, got {}", argument_count, arguments.size());
  const MixedPrecision has_its_casts(false);
  std::vector<Tensor> values = arguments;
  for (const Node& node : std::span(nodes).subspan(argument_count)) {
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::size_t input : node.inputs) inputs.push_back(values[input]);
    values.push_back(node.primitive ? apply(node.primitive, node.where, inputs) : node.constant);
  }
  return values[output];
}

}  // namespace weft
