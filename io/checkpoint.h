// All that a run needs to go on after a stop, in a folder of its last few checkpoints.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <filesystem>
#include <optional>

namespace weft::io {

/// A run's state after some step.
struct Checkpoint {
  /// The steps that have been taken.
  std::int64_t step = 0;
  /// Such as {"model", model.state_dict()}. A name has only letters, digits, '-' and '_'.
  std::map<std::string, NamedTensors> parts = {};
  /// Anything else, as JSON.
  std::string notes = "{}";
};

/// For `save_checkpoint`.
struct CheckpointOptions {
  /// Of this one and those before it, so many stay.
  std::int64_t keep = 3;
};

/// Adds a checkpoint to the folder, whole or not at all, and only then removes old ones. Call it on
/// one rank, with what `state_dict()` gave on all.
WEFT_API void save_checkpoint(const std::filesystem::path& folder, const Checkpoint& checkpoint,
                              CheckpointOptions options = {});

/// The steps that the folder has checkpoints of, from the first.
WEFT_API std::vector<std::int64_t> checkpoint_steps(const std::filesystem::path& folder);

/// Where in the folder that step's checkpoint is, or would be.
WEFT_API std::filesystem::path checkpoint_path(const std::filesystem::path& folder,
                                               std::int64_t step);

/// That step's checkpoint, with its tensors on the CPU. One that is missing or damaged is an
/// `InputError`.
WEFT_API Checkpoint load_checkpoint(const std::filesystem::path& folder, std::int64_t step);

/// The last one that is whole, or nothing if the folder has none at all. Damaged ones are named on
/// standard error and passed over. If all are damaged, that is an `InputError`.
WEFT_API std::optional<Checkpoint> load_last_checkpoint(const std::filesystem::path& folder);

}  // namespace weft::io
