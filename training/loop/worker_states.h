// Converting between a checkpoint and DiLoCo workers' states, as `LocalSGD::state_dict` gives them.
#pragma once

#include <weft/io/checkpoint.h>

namespace weft::training {

/// The states must be of one step. The part "outer" has what they share, and the parts "worker-0",
/// "worker-1" and so on have the rest.
io::Checkpoint checkpoint_of(const std::vector<NamedTensors>& states);
/// Throws an `InputError` if the checkpoint has no worker's state.
std::vector<NamedTensors> states_in(const io::Checkpoint& checkpoint);

}  // namespace weft::training
