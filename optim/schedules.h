// Learning-rate schedules: `optimizer.set_lr(schedule(step))`. Steps count from 0, and a schedule
// has no state.
#pragma once

#include <weft/autograd/tensor.h>

#include <cstdint>
#include <vector>

namespace weft::optim {

/// A learning rate that rises linearly to `lr` over the warm-up, then falls along half a cosine,
/// and is `final_lr` from step `steps` on.
struct WEFT_API WarmupCosine {
  double lr = 1e-3;
  std::int64_t steps = 1;
  std::int64_t warmup_steps = 0;
  double final_lr = 0;

  /// Step 0 already has the learning rate lr / warmup_steps, so no step is wasted.
  double operator()(std::int64_t step) const;
  /// The same as f64, for steps from 0 up that are counted on a device. A NaN step gives NaN.
  Tensor at(const Tensor& step) const;
};

/// As `WarmupCosine`, but with a linear decay.
struct WEFT_API WarmupLinear {
  double lr = 1e-3;
  std::int64_t steps = 1;
  std::int64_t warmup_steps = 0;
  double final_lr = 0;

  double operator()(std::int64_t step) const;
};

/// A linear warm-up, and then lr · √(warmup_steps / (step + 1)), as for the first transformer.
struct WEFT_API WarmupInverseSqrt {
  double lr = 1e-3;
  std::int64_t warmup_steps = 1;

  double operator()(std::int64_t step) const;
};

/// `lr`, times `factor` for each milestone that has been reached.
struct WEFT_API StepDecay {
  double lr = 1e-3;
  std::vector<std::int64_t> milestones = {};
  double factor = 0.1;

  double operator()(std::int64_t step) const;
};

/// `lr`, times `factor` after each `every` steps.
struct WEFT_API ExponentialDecay {
  double lr = 1e-3;
  double factor = 1;
  std::int64_t every = 1;

  double operator()(std::int64_t step) const;
};

}  // namespace weft::optim
