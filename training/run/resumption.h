#pragma once

#include "training/run/summary.h"

namespace weft::training {

/// `ranks` may be unknown yet. Throws an `InputError` with both values, if these options or images
/// would compute something else than the run did. Returns the settings to go on with.
Settings settings_to_resume(const Summary& run, const RunOptions& options, const RunData& data,
                            std::optional<int> ranks);

}  // namespace weft::training
