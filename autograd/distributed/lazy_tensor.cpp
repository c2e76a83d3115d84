#include "autograd/distributed/lazy_tensor.h"

#include "autograd/distributed/unshard.h"
#include "autograd/engine/variable.h"

namespace weft {

Tensor lazy_tensor(const Shape& shape, DType dtype, Device device, std::function<Array()> fetch) {
  const Array meta = Array::empty({}, dtype, device).broadcast_to(shape).meta();
  auto leaf = std::make_shared<Record>("variable", Source(), meta);
  leaf->variable = std::make_unique<Variable>();
  leaf->variable->trainable = false;
  leaf->variable->fetch = std::move(fetch);
  return TensorImpl::make(meta, std::move(leaf), /*is_variable=*/true);
}

bool is_lazy(const Tensor& x) {
  return x.is_variable() && TensorImpl::of(x).record->variable->fetch;
}

Tensor fetched(const Tensor& x) {
  if (!is_lazy(x)) return x;
  const TensorImpl& impl = TensorImpl::of(x);
  return constant(impl.value.defined() ? impl.value : impl.record->variable->fetch());
}

NamedTensors fetched(const NamedTensors& state) {
  NamedTensors whole;
  for (const auto& [name, value] : state) whole.add(name, fetched(value));
  return whole;
}

Tensor lazily_saved(const Tensor& variable) {
  const ShardSpec* spec = shard_spec_of(variable);
  if (spec == nullptr) return detach(variable);
  // Both functions hold this rank's memory, so a later write goes to a copy.
  std::function<Array()> fetch;
  if (is_sharded(variable)) {
    fetch = [gather = AllGatherHandle({variable}), partition = spec->enclosing]() mutable {
      const Array own = gather.wait("a read of its value").front();
      return partition ? partition->join_all(own) : own;
    };
  } else {
    fetch = [own = array_of(variable), partition = *spec] { return partition.join_all(own); };
  }
  const Tensor like = saved_zeros(variable);
  return lazy_tensor(like.shape(), like.dtype(), like.device(), std::move(fetch));
}

}  // namespace weft
