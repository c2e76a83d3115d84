#include <weft/optim/schedules.h>

#include <cmath>
#include <numbers>

#include "tensor/fail.h"

namespace weft::optim {

double WarmupCosine::operator()(std::int64_t step) const {
  if (step < 0 || warmup_steps < 0 || warmup_steps > steps) {
    fail(
        "WarmupCosine: needs a step from 0 up and a warm-up within the {} steps, got step {} and "
        "warm-up {}",
        steps, step, warmup_steps);
  }
  if (step >= steps) return final_lr;
  if (step < warmup_steps)
    return lr * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
  const double progress =
      static_cast<double>(step - warmup_steps) / static_cast<double>(steps - warmup_steps);
  return final_lr + (lr - final_lr) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace weft::optim
