#include <weft/autograd/ops.h>
#include <weft/optim/schedules.h>

#include "autograd/engine/primitive.h"
#include "tensor/backend.h"

namespace weft::optim {
namespace {

double checked_step(const char* schedule, std::int64_t step) {
  if (step < 0) fail("{}: needs a step from 0 up, got {}", schedule, step);
  return static_cast<double>(step);
}

void check_warmup(const char* schedule, std::int64_t warmup_steps, std::int64_t steps) {
  if (warmup_steps < 0 || warmup_steps > steps)
    fail("{}: needs a warm-up within the {} steps, got {}", schedule, steps, warmup_steps);
}

formulas::WarmupCosine formula_of(const WarmupCosine& schedule) {
  check_warmup("WarmupCosine", schedule.warmup_steps, schedule.steps);
  return {schedule.lr, static_cast<double>(schedule.steps),
          static_cast<double>(schedule.warmup_steps), schedule.final_lr};
}

struct Schedule {
  formulas::WarmupCosine f;
  Traits traits() const {
    return {.name = "WarmupCosine", .derivative = Derivative::unknown, .kernel = Fused::schedule};
  }
  Array forward(Arrays in) const {
    Array out = Array::empty(in[0].shape(), DType::f64, in[0].device());
    backend(out.device()).schedule(f, in[0].contiguous(), out);
    return out;
  }
  Tensor twin(Inputs in) const {
    const Tensor& step = in[0];
    const Tensor warmup = f.lr * (step + 1) / std::max(f.warmup_steps, 1.0);
    const Tensor progress = (step - f.warmup_steps) / std::max(f.steps - f.warmup_steps, 1.0);
    const Tensor decay =
        f.final_lr + (f.lr - f.final_lr) * (1 + cos(std::numbers::pi * progress)) / 2;
    return where(step >= f.steps, f.final_lr, where(step < f.warmup_steps, warmup, decay));
  }
};

}  // namespace

double WarmupCosine::operator()(std::int64_t step) const {
  return formula_of(*this)(checked_step("WarmupCosine", step));
}

Tensor WarmupCosine::at(const Tensor& step) const {
  return apply(Schedule{formula_of(*this)}, step.to(DType::f64));
}

double WarmupLinear::operator()(std::int64_t step) const {
  const double now = checked_step("WarmupLinear", step);
  check_warmup("WarmupLinear", warmup_steps, steps);
  const auto warmup = static_cast<double>(warmup_steps);
  if (step >= steps) return final_lr;
  if (step < warmup_steps) return lr * (now + 1) / warmup;
  return std::lerp(lr, final_lr, (now - warmup) / (static_cast<double>(steps) - warmup));
}

double WarmupInverseSqrt::operator()(std::int64_t step) const {
  if (warmup_steps < 1)
    fail("WarmupInverseSqrt: needs a warm-up of at least one step, got {}", warmup_steps);
  const double progress =
      (checked_step("WarmupInverseSqrt", step) + 1) / static_cast<double>(warmup_steps);
  return lr * std::min(progress, 1 / std::sqrt(progress));
}

double StepDecay::operator()(std::int64_t step) const {
  checked_step("StepDecay", step);
  return lr * std::pow(factor, std::count_if(milestones.begin(), milestones.end(),
                                             [&](std::int64_t at) { return at <= step; }));
}

double ExponentialDecay::operator()(std::int64_t step) const {
  checked_step("ExponentialDecay", step);
  if (every < 1) fail("ExponentialDecay: `every` must be at least 1, got {}", every);
  return lr * std::pow(factor, step / every);
}

}  // namespace weft::optim
