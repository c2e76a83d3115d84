#include "optim/update_batch.h"

#include "tensor/backend.h"
#include "tensor/compute.h"

namespace weft::optim {

void UpdateBatch::add(const formulas::Update& formula, ParameterUpdate parameter,
                      const Options& options) {
  const Device device = parameter.weight.device();
  const DType dtype = parameter.weight.dtype();
  auto call = std::ranges::find_if(calls_, [&](const Call& other) {
    const Array& model = other.update.parameters.front().weight;
    return model.device() == device && model.dtype() == dtype &&
           other.clip_factor == options.clip_factor.data() &&
           other.has_trust_ratio == options.has_trust_ratio;
  });
  if (call == calls_.end()) {
    const Array factor = options.clip_factor.defined()
                             ? for_kernel(options.clip_factor.to(dtype), device)
                             : Array::number(1, dtype);
    const Array steps = steps_.defined() ? steps_.to(device) : steps_;
    call = calls_.insert(call, {{formula, for_kernel(lr_, device), factor, steps},
                                options.clip_factor.data(),
                                options.has_trust_ratio});
  }
  const std::size_t number = call - calls_.begin();
  const Index row = std::ssize(call->update.parameters);
  call->update.parameters.push_back(std::move(parameter));

  if (!options.has_trust_ratio) return;
  for (const ShardSpec* spec = options.shard_spec; spec != nullptr; spec = spec->enclosing.get()) {
    std::vector<Rows>& parts = parts_[spec->group];
    if (parts.empty() || parts.back().call != number || parts.back().end != row)
      parts.push_back({number, row, row});
    ++parts.back().end;
  }
}

/// One collective for all the group's parameters.
void UpdateBatch::sum_squares_over(ProcessGroup& group, const std::vector<Rows>& parts) const {
  const auto for_each_part = [&](const Array& all, const auto& body) {
    for (Index first = 0; const auto& [call, begin, end] : parts) {
      body(calls_[call].update.squares.slice(0, begin, end),
           all.slice(0, first, first + end - begin));
      first += end - begin;
    }
  };
  Index count = 0;
  for (const Rows& rows : parts) count += rows.end - rows.begin;
  const Array own =
      Array::empty({count, 2}, DType::f64, calls_[parts[0].call].update.squares.device());
  for_each_part(own, copy_into);
  for_each_part(group.sum("the layers' norms", Source::current(), own),
                [](const Array& part, const Array& summed) { copy_into(summed, part); });
}

void UpdateBatch::run() {
  // Every collective comes before the first write, so one that fails leaves the weights alone.
  for (Call& call : calls_) {
    if (!call.has_trust_ratio) continue;
    MultiTensorUpdate& update = call.update;
    const Device device = update.parameters.front().weight.device();
    update.squares = Array::empty({update.parameters.size(), 2}, DType::f64, device);
    backend(device).layer_squares(update);
  }
  for (const auto& [group, parts] : parts_) sum_squares_over(*group, parts);
  for (const Call& call : calls_)
    backend(call.update.parameters.front().weight.device()).update(call.update);
}

}  // namespace weft::optim
