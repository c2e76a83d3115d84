#include "io/checkpoint_ranks.h"

#include "autograd/distributed/lazy_tensor.h"
#include "autograd/distributed/sharding.h"
#include "dist/collectives/long_timeout.h"
#include "dist/group_impl.h"
#include "dist/rendezvous/rank_env.h"
#include "io/json.h"
#include "tensor/fail.h"

namespace weft::io {
namespace {

using Json = nlohmann::json;

dist::Communicator& ranks_of(const dist::Group& group) {
  return dist::GroupImpl::of(group)->communicator();
}

dist::Call call_named(const std::string& what) { return {what, "a checkpoint"}; }

/// Runs `work` on rank 0, for however long its disk takes. Every rank gets its text or its error.
std::string from_first_rank(const dist::Group& group, const std::string& what,
                            const std::function<std::string()>& work) {
  enum Outcome : char { done, bad_input, failed };
  std::string message;
  try {
    if (group.rank() == 0) message = char{done} + work();
  } catch (const InputError& error) {
    message = char{bad_input} + std::string(error.what());
  } catch (const std::exception& error) {
    message = char{failed} + std::string(error.what());
  }
  std::optional<dist::LongTimeout> waiting;
  if (group.rank() > 0) waiting.emplace(group);
  message = ranks_of(group).all_gather_bytes(call_named(what), message).front();
  if (message.front() == bad_input) throw InputError(message.substr(1));
  if (message.front() == failed) throw Error(message.substr(1));
  return message.substr(1);
}

/// A checkpoint without its tensors' values.
std::string description_of(const Checkpoint& checkpoint) {
  Json parts = Json::object();
  for (const auto& [part, tensors] : checkpoint.parts) {
    Json& entries = parts[part] = Json::array();
    for (const auto& [name, x] : tensors)
      entries.push_back({name, x.dtype(), std::vector(x.shape().begin(), x.shape().end())});
  }
  return Json{{"step", checkpoint.step}, {"notes", checkpoint.notes}, {"parts", parts}}.dump();
}

/// A lazy tensor that rank 0 broadcasts from its `source`.
Tensor broadcast_lazily(const dist::Group& group, const std::string& name, const Shape& shape,
                        DType dtype, const Tensor& source) {
  return lazy_tensor(shape, dtype, Device::cpu(), [=] {
    const std::string what = fmt::format("read '{}'", name);
    Array value = Array::empty({}, dtype, Device::cpu()).broadcast_to(shape);
    from_first_rank(group, what, [&] {
      value = array_of(fetched(source));
      return std::string();
    });
    return dist::broadcast_array(ranks_of(group), call_named(what), value);
  });
}

}  // namespace

void save_on_first_rank(const dist::Group& group, const Checkpoint& checkpoint,
                        const std::function<void(const Checkpoint&)>& save) {
  if (group.size() == 1) return save(checkpoint);
  // Rank 0 announces the number of each lazy tensor before it reads it, and at last an empty text.
  const std::string what = "save_checkpoint";
  std::vector<Tensor> lazy;
  std::string lazy_names;
  Checkpoint announced{checkpoint.step, {}, checkpoint.notes};
  for (const auto& [part, tensors] : checkpoint.parts) {
    NamedTensors& own = announced.parts[part];
    for (const auto& [name, given] : tensors) {
      const Tensor x = given.is_variable() && !is_lazy(given) ? lazily_saved(given) : given;
      if (!is_lazy(x)) {
        own.add(name, x);
        continue;
      }
      own.add(name, lazy_tensor(x.shape(), x.dtype(), x.device(), [&, x, number = lazy.size()] {
                from_first_rank(group, what, [&] { return std::to_string(number); });
                return array_of(fetched(x));
              }));
      lazy.push_back(x);
      lazy_names += fmt::format("{} {};", part, name);
    }
  }
  ranks_of(group).all_gather_bytes(
      call_named(fmt::format("{} of step {}, with {} lazy tensors (names {:04x})", what,
                             checkpoint.step, lazy.size(),
                             dist::fingerprint(lazy_names) % 0x10000)),
      {});

  const auto save_all = [&] {
    save(announced);
    return std::string();
  };
  for (std::string next; !(next = from_first_rank(group, what, save_all)).empty();)
    std::ignore = fetched(lazy.at(std::stoul(next)));
}

std::optional<Checkpoint> load_on_first_rank(
    const dist::Group& group, const std::function<std::optional<Checkpoint>()>& load) {
  if (group.size() == 1) return load();
  // This call has the usual timeout, so a rank that never comes is noticed.
  ranks_of(group).all_gather_bytes(call_named("load_checkpoint"), {});
  std::optional<Checkpoint> opened;
  const std::string text = from_first_rank(group, "load_checkpoint", [&] {
    opened = load();
    return opened ? description_of(*opened) : "";
  });
  if (text.empty()) return std::nullopt;

  const Json description = Json::parse(text);
  Checkpoint checkpoint{
      description.at("step").get<std::int64_t>(), {}, description.at("notes").get<std::string>()};
  for (const auto& [part, entries] : description.at("parts").items()) {
    NamedTensors& tensors = checkpoint.parts[part];
    for (const Json& entry : entries) {
      const auto name = entry.at(0).get<std::string>();
      tensors.add(name, broadcast_lazily(group, fmt::format("{}.{}", part, name),
                                         parse_sizes(entry.at(2)), entry.at(1).get<DType>(),
                                         opened ? opened->parts.at(part).at(name) : Tensor()));
    }
  }
  return checkpoint;
}

}  // namespace weft::io
