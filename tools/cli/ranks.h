// Choosing a command's device, and starting it as several ranks.
#pragma once

#include <functional>

#include "tools/cli/flags.h"

namespace weft::tools {

/// An empty result leaves the choice to each rank.
std::optional<Device> device_from(const Flags& flags);

/// This program's path, or without /proc the name that it was started by.
std::string own_program(const Words& words);

bool is_a_rank();

/// Runs this command line again, as several ranks, and returns their exit status.
int as_ranks(Words words, int ranks, int threads);

/// The launcher's ranks, or this process alone.
dist::Group join_ranks(const Flags& flags);

/// Calls `run` on as many ranks as `--ranks` says, and returns the exit status. Before it starts
/// several, it calls `check`, so that an error is printed once and weights are downloaded once.
int on_ranks(const Flags& flags, const Words& words, const std::function<void()>& check,
             const std::function<void(const dist::Group&)>& run);

}  // namespace weft::tools
