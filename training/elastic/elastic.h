// `weft train --parallel diloco`: a launcher that coordinates and owns the run's folder, and
// workers that only take steps.
#pragma once

#include <weft/training/run.h>

#include "dist/launch/launch.h"

namespace weft::training {

/// The launcher. The job's command must come to call `work_for_coordinator`.
WEFT_API void train_elastic(const RunOptions& options, const dist::LaunchOptions& job);

/// One rank of a worker, until the run ends. Its settings are the coordinator's, and so is its data
/// unless `data` names a copy.
/// Returns the exit status.
WEFT_API int work_for_coordinator(const std::string& data, std::optional<Device> device);

}  // namespace weft::training
