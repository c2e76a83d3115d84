#include "optim/update_batch.h"

#include "tensor/backend.h"

namespace weft::optim {

void UpdateBatch::add(const formulas::Update& formula, ParameterUpdate parameter,
                      const Options& options) {
  const Device device = parameter.weight.device();
  const DType dtype = parameter.weight.dtype();
  std::vector<std::shared_ptr<ProcessGroup>> groups;
  for (const ShardSpec* spec = options.shard_spec; options.has_trust_ratio && spec != nullptr;
       spec = spec->enclosing.get())
    groups.push_back(spec->group);

  auto call = std::ranges::find_if(calls_, [&](const Call& other) {
    const Array& model = other.update.parameters.front().weight;
    return model.device() == device && model.dtype() == dtype &&
           other.clip_factor == options.clip_factor.data() &&
           other.has_trust_ratio == options.has_trust_ratio && other.groups == groups;
  });
  if (call == calls_.end()) {
    const Array factor = options.clip_factor.defined()
                             ? for_kernel(options.clip_factor.to(dtype), device)
                             : Array::number(1, dtype);
    const Array steps = steps_.defined() ? steps_.to(device) : steps_;
    call = calls_.insert(call, {{formula, for_kernel(lr_, device), factor, steps},
                                options.clip_factor.data(),
                                options.has_trust_ratio,
                                std::move(groups)});
  }
  call->update.parameters.push_back(std::move(parameter));
}

void UpdateBatch::run() {
  // Every collective comes before the first write, so one that fails leaves the weights alone.
  for (Call& call : calls_) {
    if (!call.has_trust_ratio) continue;
    MultiTensorUpdate& update = call.update;
    const Device device = update.parameters.front().weight.device();
    update.squares = Array::empty({update.parameters.size(), 2}, DType::f64, device);
    backend(device).layer_squares(update);
    for (const auto& group : call.groups)
      update.squares = group->sum("the layers' norms", Source::current(), update.squares);
  }
  for (const Call& call : calls_)
    backend(call.update.parameters.front().weight.device()).update(call.update);
  calls_.clear();
}

}  // namespace weft::optim
