// Checkpoints: the state from which a run resumes. A folder keeps the last few of them.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/dist/group.h>

#include <filesystem>
#include <optional>

namespace weft::io {

/// A run's state after some step.
struct Checkpoint {
  /// The number of steps that have been taken.
  std::int64_t step = 0;
  /// State dicts, such as {"model", model.state_dict()}. Names use letters, digits, '-' and '_'.
  std::map<std::string, NamedTensors> parts = {};
  /// Anything else, as JSON.
  std::string notes = "{}";
};

/// The options of `save_checkpoint`.
struct CheckpointOptions {
  /// The number of checkpoints to keep, counting back from the new one.
  std::int64_t keep = 3;
  /// The ranks that make the call together.
  dist::Group group = {};
};

/// Adds a checkpoint to the folder atomically, and only then removes old ones.
///
/// With a group it is a collective: rank 0 writes its parts to its folder, and an error is thrown
/// on every rank. The tensors of a `lazy_state_dict()` are gathered and written one at a time.
/// Without a group, call it on one rank, after all ranks have called `state_dict()`.
WEFT_API void save_checkpoint(const std::filesystem::path& folder, const Checkpoint& checkpoint,
                              const CheckpointOptions& options = {});

/// The steps of the folder's checkpoints, in ascending order.
WEFT_API std::vector<std::int64_t> checkpoint_steps(const std::filesystem::path& folder);

/// The path of that step's checkpoint, whether or not it exists.
WEFT_API std::filesystem::path checkpoint_path(const std::filesystem::path& folder,
                                               std::int64_t step);

/// Loads that step's checkpoint to the CPU. Throws an `InputError` if it is missing or damaged.
///
/// With a group it is a collective: only rank 0 reads its folder, and an error is thrown on every
/// rank. The tensors are then lazy: reading one is a collective, in which rank 0 broadcasts it.
WEFT_API Checkpoint load_checkpoint(const std::filesystem::path& folder, std::int64_t step,
                                    const dist::Group& group = {});

/// Loads the latest intact checkpoint, or returns nothing if the folder has none at all. Damaged
/// ones are named on standard error and skipped. If all are damaged, it throws an `InputError`.
/// A group has the same effect as for `load_checkpoint`.
WEFT_API std::optional<Checkpoint> load_last_checkpoint(const std::filesystem::path& folder,
                                                        const dist::Group& group = {});

}  // namespace weft::io
