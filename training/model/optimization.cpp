#include "training/model/optimization.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/nn/vit.h>
#include <weft/optim/clipping.h>
#include <weft/optim/layerwise.h>

#include <cmath>
#include <numbers>

#include "autograd/engine/variable.h"
#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"

namespace weft::training {
namespace {

std::unique_ptr<optim::Optimizer> optimizer_for(Plan& plan, const std::vector<Tensor>& parameters) {
  const std::string& name = plan.settings().optimizer;
  if (name == "adamw") {
    const double beta2 = plan.fraction("beta2", 0.999);
    if (beta2 == 1) fail<InputError>("--set beta2=1 is invalid; give a number below 1");
    return std::make_unique<optim::AdamW>(parameters, optim::AdamWOptions{.beta2 = beta2});
  }
  if (name == "sgd")
    return std::make_unique<optim::SGD>(parameters, optim::SGDOptions{.momentum = 0.9});
  if (name == "muon") return std::make_unique<optim::Muon>(parameters);
  return std::make_unique<optim::LARS>(
      parameters, optim::LARSOptions{.trust = plan.positive("trust", 1e-3),
                                     .eps = plan.given("lars_eps").value_or(0),
                                     .lr_after_momentum = plan.flag("lars_lr_after_momentum"),
                                     .decay_in_norm = plan.flag("lars_decay_in_norm"),
                                     .clip = plan.flag("lars_clip")});
}

/// Layer-wise learning rate decay: each block of a ViT has `layer_decay` times the learning rate of
/// the next, and what comes before the first has that factor once more.
std::vector<ParameterGroup> layer_groups(Plan& plan, nn::ViT& vit) {
  const double decay = plan.given("layer_decay").value_or(1);
  std::vector<ParameterGroup> groups;
  double scale = decay;
  for (std::size_t i = vit.blocks.size(); i-- > 0; scale *= decay)
    groups.push_back({vit.blocks[i].parameters(), scale});
  groups.push_back({{vit.cls_token, vit.reg_token, vit.pos_embed}, scale});
  groups.push_back({vit.patch_embed.parameters(), scale * plan.given("patch_lr").value_or(1)});
  return groups;
}

}  // namespace

double cosine_between(double first, double last, double done) {
  return first + (last - first) * (1 - std::cos(std::numbers::pi * done)) / 2;
}

}  // namespace weft::training

namespace weft::detail {

using training::ParameterGroup;

Optimization::Optimization(training::Plan& plan, training::Method& method, double encoder_lr)
    : optimizer_(training::optimizer_for(plan, method.parameters())),
      loss_scale_(plan.given("loss_scale") ? plan.positive("loss_scale", 1) : 1),
      clip_(plan.settings().clip),
      clipping_groups_(method.clipping_groups()),
      weight_decay_(plan.settings().weight_decay),
      final_weight_decay_(plan.given("final_weight_decay").value_or(weight_decay_)) {
  optimizer_->set_lr(plan.settings().lr);
  read_schedules(plan);
  read_groups(plan, method, encoder_lr);
  set_groups(0);
  if (!plan.flag("clip_each")) return;
  if (!clip_) fail<InputError>("--set clip_each has no effect without --clip");
  clipping_groups_.clear();
  for (const Tensor& parameter : method.parameters()) clipping_groups_.push_back({parameter});
}

void Optimization::read_schedules(training::Plan& plan) {
  const training::Settings& settings = plan.settings();
  const auto steps = static_cast<double>(total_steps(settings, plan.images()[0]));
  const double stretch = plan.given("schedule_stretch").value_or(1);
  if (stretch < 1 || stretch > 1000)
    fail<InputError>("--set schedule_stretch={} is invalid; give from 1 to 1000", stretch);
  cosine_ = {.lr = settings.lr,
             .steps = static_cast<std::int64_t>(stretch * steps),
             .warmup_steps = static_cast<std::int64_t>(settings.warmup * steps),
             .final_lr = plan.given("final_lr").value_or(0)};
  start_lr_ = plan.given("start_lr");
  for (const auto& [name, value] :
       {std::pair{"start_lr", start_lr_.value_or(0)}, {"final_lr", cosine_.final_lr}}) {
    if (value > settings.lr)
      fail<InputError>("--set {0}={1} is above --lr {2}, which is the peak; lower {0} too", name,
                       value, settings.lr);
  }
  const bool is_inclusive = start_lr_ && plan.flag("warmup_inclusive", true);
  ramp_steps_ = std::max<std::int64_t>(cosine_.warmup_steps - (is_inclusive ? 1 : 0), 1);
  lead_ = plan.flag("schedule_lead") ? 1 : 0;
  if (plan.flag("lr_by_epoch"))
    period_ = std::max<std::int64_t>(plan.images()[0] / settings.batch, 1);
}

void Optimization::read_groups(training::Plan& plan, training::Method& method, double encoder_lr) {
  const bool all_decay = plan.flag("decay_all");
  const double bias_lr = plan.given("bias_lr").value_or(1);
  std::vector<ParameterGroup> special = method.parameter_groups();
  special.push_back({method.encoder.parameters(), encoder_lr});
  if (auto* vit = dynamic_cast<nn::ViT*>(&method.encoder[0]))
    std::ranges::move(training::layer_groups(plan, *vit), std::back_inserter(special));

  const std::vector<Tensor> parameters = method.parameters();
  std::map<const TensorImpl*, Treatment> treatments;
  for (const Tensor& parameter : parameters) {
    const bool is_vector = parameter.ndim() <= 1;
    treatments[&TensorImpl::of(parameter)] = {is_vector ? bias_lr : 1, all_decay || !is_vector};
  }
  for (const ParameterGroup& group : special) {
    for (const Tensor& parameter : group.parameters) {
      if (!parameter.defined()) continue;
      const auto found = treatments.find(&TensorImpl::of(parameter));
      if (found == treatments.end())
        fail("Trainer: a parameter group has a tensor of shape {} that declare_parts does not list",
             parameter.shape());
      Treatment& own = found->second;
      own = {own.lr_scale * group.lr_scale, group.decays.value_or(own.decays),
             own.constant_lr || group.constant_lr, std::max(own.first_step, group.first_step)};
    }
    has_fixed_groups_ &= !group.constant_lr && group.first_step == 0;
  }
  has_fixed_groups_ &= final_weight_decay_ == weight_decay_;
  for (const Tensor& parameter : parameters)
    groups_[treatments.at(&TensorImpl::of(parameter))].push_back(parameter);
}

Tensor Optimization::lr_at(const Tensor& step) const {
  Tensor t = lead_ > 0 ? step + lead_ : step;
  if (period_ > 1) t = floor((t + 0.5) / period_) * period_;
  if (!start_lr_) return cosine_.at(t);
  const double slope = (cosine_.lr - *start_lr_) / static_cast<double>(ramp_steps_);
  return where(t < cosine_.warmup_steps, *start_lr_ + slope * t, cosine_.at(t));
}

double Optimization::lr(std::int64_t step) const {
  return lr_at(tensor<double>({static_cast<double>(step)}, {})).item<double>();
}

void Optimization::set_groups(std::int64_t step) {
  const double decay = training::cosine_between(
      weight_decay_, final_weight_decay_,
      static_cast<double>(step + lead_) / static_cast<double>(cosine_.steps));
  for (const auto& [treatment, parameters] : groups_) {
    double scale = step < treatment.first_step ? 0 : treatment.lr_scale;
    if (const double now = treatment.constant_lr && step > 0 ? lr(step) : 0; now > 0)
      scale *= cosine_.lr / now;
    // LARS and Muon adapt the parameters that have weight decay.
    optimizer_->add_group(parameters, {scale, treatment.decays ? decay : 0, treatment.decays});
  }
}

Tensor Optimization::scaled(const Tensor& loss) const {
  return loss_scale_ == 1 ? loss : loss_scale_ * loss;
}

Gradients Optimization::clipped(const Gradients& gradients) const {
  if (!clip_) return gradients;
  return clipping_groups_.empty() ? optim::clip_by_norm(gradients, *clip_)
                                  : optim::clip_groups_by_norm(gradients, clipping_groups_, *clip_);
}

void Optimization::step(const Gradients& gradients, std::int64_t number, const Tensor& counter) {
  if (!has_fixed_groups_) set_groups(number);
  optimizer_->set_device_lr(lr_at(counter));
  optimizer_->step(clipped(gradients));
}

}  // namespace weft::detail
