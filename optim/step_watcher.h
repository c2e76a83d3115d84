#pragma once

#include <weft/optim/optimizer.h>

#include <functional>

namespace weft::optim {

/// A step that has passed its checks, and has written nothing yet.
struct WatchedStep {
  const Optimizer& optimizer;
  const std::vector<Tensor>& parameters;
  const Tensor& lr;
  /// They are reduced. The watcher may replace their values.
  Gradients& gradients;
};

/// Null, except under `weft run --verify`. It returns what is to be called after the update.
extern std::function<void()> (*step_watcher)(const WatchedStep& step);

}  // namespace weft::optim
