// How a run turns gradients into new weights: the optimizer, its parameter groups, the schedules of
// the learning rate and the weight decay, and clipping. docs/recipes.md lists the options.
#pragma once

#include <weft/optim/optimizer.h>
#include <weft/optim/schedules.h>
#include <weft/training/method.h>

namespace weft::training {

/// Half a cosine, from `first` where `done` is 0 to `last` where it is 1.
double cosine_between(double first, double last, double done);

}  // namespace weft::training

namespace weft::detail {

class Optimization {
 public:
  /// The method is already on its device and ranks. `encoder_lr` scales its encoder's learning
  /// rate.
  Optimization(training::Plan& plan, training::Method& method, double encoder_lr);

  optim::Optimizer& optimizer() const { return *optimizer_; }
  double lr(std::int64_t step) const;
  /// Whether the parameter groups' options are the same at every step.
  bool has_fixed_groups() const { return has_fixed_groups_; }

  /// What backward runs on, and what is reported.
  Tensor scaled(const Tensor& loss) const;
  /// `counter` is the step's number on the device, or NaN to skip the step.
  void step(const Gradients& gradients, std::int64_t number, const Tensor& counter);

 private:
  /// What the parameters of a group have in common.
  struct Treatment {
    double lr_scale;
    bool decays;
    bool constant_lr = false;
    std::int64_t first_step = 0;

    // NOLINTNEXTLINE(readability-implicit-bool-conversion): in the compiler's own code
    auto operator<=>(const Treatment&) const = default;
  };

  void read_schedules(training::Plan& plan);
  void read_groups(training::Plan& plan, training::Method& method, double encoder_lr);
  Tensor lr_at(const Tensor& step) const;
  void set_groups(std::int64_t step);
  Gradients clipped(const Gradients& gradients) const;

  std::unique_ptr<optim::Optimizer> optimizer_;
  std::map<Treatment, std::vector<Tensor>> groups_;
  bool has_fixed_groups_ = true;
  double loss_scale_;
  std::optional<double> clip_;
  std::vector<std::vector<Tensor>> clipping_groups_;

  optim::WarmupCosine cosine_;
  std::optional<double> start_lr_;
  std::int64_t ramp_steps_ = 1;  // from `start_lr_` to the peak
  std::int64_t lead_ = 0;        // the steps that both schedules are ahead
  std::int64_t period_ = 1;      // the steps between changes of the learning rate
  double weight_decay_;
  double final_weight_decay_;
};

}  // namespace weft::detail
