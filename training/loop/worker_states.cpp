#include "training/loop/worker_states.h"

#include "optim/diloco/outer_model.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

std::string part_of_worker(std::size_t number) { return fmt::format("worker-{}", number); }

}  // namespace

io::Checkpoint checkpoint_of(const std::vector<NamedTensors>& states) {
  io::Checkpoint checkpoint{states.front().at("outer.step").item<std::int64_t>()};
  checkpoint.parts["outer"] = optim::part_under(states.front(), "outer.");
  for (std::size_t number = 0; number < states.size(); ++number) {
    for (const auto& [name, value] : states[number]) {
      if (!name.starts_with("outer.")) checkpoint.parts[part_of_worker(number)].add(name, value);
    }
  }
  return checkpoint;
}

std::vector<NamedTensors> states_in(const io::Checkpoint& checkpoint) {
  if (!checkpoint.parts.contains("outer") || !checkpoint.parts.contains(part_of_worker(0)))
    fail<InputError>("Trainer: the checkpoint has no workers' states, so DiLoCo did not make it");
  std::vector<NamedTensors> states;
  while (checkpoint.parts.contains(part_of_worker(states.size()))) {
    NamedTensors state = checkpoint.parts.at(part_of_worker(states.size()));
    optim::add_under(state, "outer.", checkpoint.parts.at("outer"));
    states.push_back(std::move(state));
  }
  return states;
}

}  // namespace weft::training
