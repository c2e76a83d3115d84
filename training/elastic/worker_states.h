// Between the workers' states, as `LocalSGD::state_dict` gives them, and a checkpoint.
#pragma once

#include <weft/io/checkpoint.h>

namespace weft::training {

/// They are of one step. The part "outer" has what they share, and "worker-0" and so on the rest.
io::Checkpoint checkpoint_of(const std::vector<NamedTensors>& states);
/// At least one, or else an `InputError`.
std::vector<NamedTensors> states_in(const io::Checkpoint& checkpoint);

}  // namespace weft::training
