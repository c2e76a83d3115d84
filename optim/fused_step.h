// What weft's own optimizers share. Their rate and count of steps stay on the device.
#pragma once

#include <weft/optim/optimizer.h>

#include <typeinfo>

#include "tensor/backend.h"

namespace weft::optim {

/// Throws unless 0 <= value < below.
void check_setting(const char* name, double value, double below = INFINITY);
/// The same for the settings of Adam and its relatives.
void check_adam(double beta1, double beta2, double eps);

/// The rate, the count of steps and clipping's factor, where a slot's kernel can read them.
struct FusedStep : StepScalars {
  FusedStep(const Optimizer& optimizer, const Optimizer::Slot& slot);

  /// Names one of weft's own optimizers, for its saved state. Those change nothing at a rate that
  /// is not usable, so the host need not wait to learn whether a step is skipped.
  static void name(Optimizer& optimizer, const char* kind) { optimizer.kind_ = kind; }
  /// Whether its kernel applies `factor`, and so spares a pass. A subclass's `update` may not.
  static bool takes_factor(const Optimizer& optimizer) {
    const std::type_info& type = typeid(optimizer);
    return type == typeid(SGD) || type == typeid(Adam) || type == typeid(AdamW);
  }
};

}  // namespace weft::optim
