// The model and the optimizer that a run starts from. These functions take resolved settings.
#pragma once

#include <weft/training/method.h>

#include "training/model/optimization.h"

namespace weft::training {

struct BuiltModel {
  std::unique_ptr<Method> method;
  std::unique_ptr<detail::Optimization> optimization;
  /// Every option that the two have read, with its value.
  std::map<std::string, double> options;
};

/// Looks in the registry of methods. An unknown name is an `InputError`.
Recipe recipe_named(const std::string& method);

bool is_sharded(const Settings& settings);

/// Builds the method on the device, and replicates or shards it over the group.
BuiltModel build_model(const Settings& settings, const Shape& images, Device device,
                       const dist::Group& group = {}, std::int64_t teacher_width = 0);

/// The encoder that a run saves: the method's, or its teacher's.
const nn::Sequential& saved_encoder(Method& method);

/// Only the encoder, with random weights, on the CPU. The method need not be known to this program.
nn::Sequential initial_encoder(Settings settings, const Shape& images);

}  // namespace weft::training
