// The resume check: whether a stored run can continue with the given settings and images.
#pragma once

#include "training/run/summary.h"

namespace weft::training {

/// Returns the settings to resume with. Throws an `InputError` with the old and the new values, if
/// they or the images would change what the run computes. `ranks` is empty if it is not known yet.
Settings settings_to_resume(const Summary& run, const RunOptions& options, const RunData& data,
                            std::optional<int> ranks);

}  // namespace weft::training
