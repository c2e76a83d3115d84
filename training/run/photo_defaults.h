// The settings that a new run on colour images gets, unless they were given.
#pragma once

#include <weft/datasets/images.h>
#include <weft/training/settings.h>

#include <array>
#include <set>

namespace weft::training {

/// The keys that `RunOptions::automatic` may hold.
inline constexpr std::array automatic_keys{"method", "model",     "size", "epochs",
                                           "batch",  "optimizer", "lr",   "weight_decay"};

/// Chooses the settings that `automatic` names, as in `RunOptions`, and returns a sentence that
/// lists them. Other images and distillation keep their settings, and the sentence is then empty.
std::string choose_photo_defaults(Settings& settings, const std::set<std::string>& automatic,
                                  const datasets::Images& images);

}  // namespace weft::training
