// `weft train --parallel diloco` with elastic workers. The launcher runs the coordinator and owns
// the run's folder; the workers only take steps.
#pragma once

#include <weft/training/run.h>

#include "dist/launch/launch.h"

namespace weft::training {

/// Runs the launcher. The job's command must call `work_for_coordinator`.
WEFT_API void train_elastic(const RunOptions& options, const dist::LaunchOptions& job);

/// Runs one rank of a worker until the run ends, and returns the exit status. The settings come
/// from the coordinator, and so does the data's path unless `data` names a local copy.
WEFT_API int work_for_coordinator(const std::string& data, std::optional<Device> device);

}  // namespace weft::training
