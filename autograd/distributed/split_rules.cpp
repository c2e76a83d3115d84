// How a primitive runs on global tensors. Each primitive's own rule stands beside its forward.
#include "autograd/debug/anomaly.h"
#include "autograd/distributed/global.h"

namespace weft {

const Tensor* leading_input(const char* op, Inputs inputs, Source where) {
  const Tensor* lead = nullptr;
  for (const Tensor& x : inputs) {
    if (!is_global(x)) continue;
    if (lead != nullptr && layout_of(x).group != layout_of(*lead).group) {
      fail("{} at {}: the global tensors belong to two different groups; distribute them over one",
           op, to_string(line_in_program(where)));
    }
    if (lead == nullptr || x.size() > lead->size()) lead = &x;
  }
  return lead;
}

Operand Split::part(std::size_t index, std::optional<int> cut) const {
  const Operand x = input(index);
  if (!cut || !x.defined()) return {whole_of(x, layout().group), where_};
  return {to_layout(x, layout().along(*cut < 0 ? *cut + x.ndim() : *cut)), where_};
}

Tensor Split::local(const Cuts& cuts) const {
  std::vector<Tensor> parts;
  parts.reserve(cuts.size());
  for (const std::optional<int>& cut : cuts) parts.push_back(part(parts.size(), cut));
  return apply(primitive_, where_, parts);
}

Tensor Split::global(const Tensor& part, int dim) const {
  return make_global(part, layout().along(dim < 0 ? dim + part.ndim() : dim));
}

Tensor Split::summed(const Tensor& term) const {
  return sum_over("all_reduce", {term, where_}, layout().group);
}

Tensor Split::elementwise() const {
  const int cut = dim() - lead_.ndim();
  Cuts cuts(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].defined() || inputs_[i].ndim() < -cut) continue;
    const std::int64_t size = inputs_[i].shape()[cut];
    if (size == lead_.shape()[cut]) cuts[i] = cut;
    if (!cuts[i] && size != 1) return {};
  }
  return global(local(cuts), cut);
}

// The result is split again, so that what follows does not do every rank's work.
Tensor Split::by_gathering() const {
  Tensor whole = local(Cuts(inputs_.size()));
  const std::int64_t size = dim() < whole.ndim() ? whole.shape()[dim()] : 0;
  const bool keeps_size = size == layout().size();
  if (whole.size() == 0 || size <= 1 || (!keeps_size && whole.ndim() != lead_.ndim())) return whole;
  const SplitLayout again = keeps_size ? layout() : SplitLayout::even(layout().group, dim(), size);
  return make_global(to_layout({whole, where_}, again), again);
}

Tensor apply_to_global(const std::shared_ptr<const Primitive>& primitive, Source where,
                       Inputs inputs) {
  const Traits& traits = primitive->traits;
  if (context().active.tracer != nullptr)
    fail("trace: {} has a global input, which cannot be replayed; trace plain tensors",
         traits.name);
  line_in_program(where);  // notes the program's line, for the ops inside weft that follow
  const Split split(primitive, where, inputs, *leading_input(traits.name, inputs, where));
  const SharedScope scope(split.layout().group);
  const Tensor result =
      traits.is_elementwise ? split.elementwise() : primitive->split(split, inputs);
  return result.defined() ? result : split.by_gathering();
}

}  // namespace weft
