#include "training/methods/parts.h"

#include <weft/autograd/factories.h>
#include <weft/losses/similarity.h>

#include <cmath>

#include "tensor/fail.h"
#include "training/model/initialization.h"

namespace weft::training::methods {

Tensor random_queue(std::int64_t length, std::int64_t width) {
  return variable(losses::unit_rows(randn({length, width})), {.trainable = false});
}

Prototypes::Prototypes(const Shape& shape, bool learns_lengths)
    : weight(nn::Linear(shape[1], shape[0], {.bias = false}).weight),
      lengths(learns_lengths ? variable(ones({shape[0], 1})) : Tensor()) {}

Tensor Prototypes::forward(const Tensor& z) {
  const Tensor directions = losses::unit_rows(weight);
  return linear(losses::unit_rows(z), lengths.defined() ? lengths * directions : directions);
}

void Prototypes::declare(nn::Members& members) {
  members.parameter("weight", weight);
  members.parameter("lengths", lengths);
}

nn::Sequential dino_head(Plan& plan, std::int64_t features, std::int64_t prototypes,
                         HeadLayout usual) {
  if (!usual.norm && (plan.flag("head_norm") || plan.flag("output_norm")))
    fail<InputError>("--method {} takes patches through its head, which can therefore have no norm",
                     plan.settings().method);
  nn::Sequential head = plan.projector(features, usual);
  head.add(Prototypes({prototypes, plan.width()}, plan.flag("learn_lengths")));
  return head;
}

WarmedTemperature::WarmedTemperature(Plan& plan, const std::string& option, double usual)
    : last_(plan.positive(option, usual)),
      first_(last_),
      epochs_(plan.given("temperature_epochs")),
      steps_(plan.given("temperature_steps")) {
  if (epochs_ && steps_)
    throw InputError("--set takes temperature_epochs or temperature_steps, not both");
  if (epochs_ || steps_) first_ = plan.positive("start_temperature", 0.04);
}

double WarmedTemperature::at(const Step& step) const {
  const auto now = static_cast<double>(epochs_ ? step.epoch : step.number);
  const double length = epochs_.value_or(steps_.value_or(0));
  return now < length ? std::lerp(first_, last_, now / std::max(length - 1, 1.0)) : last_;
}

std::vector<datasets::Views> one_crop(Plan& plan) {
  return plan.views(
      {datasets::crop_and_flip({plan.settings().views == "photo" ? 0.2 : 0.85, 1}), 1});
}

nn::ViT& vit_of(const Plan& plan, nn::Sequential& encoder, bool needs_class_token) {
  const std::string& method = plan.settings().method;
  auto* vit = dynamic_cast<nn::ViT*>(&encoder[0]);
  if (vit == nullptr)
    fail<InputError>("--method {} needs a ViT; give --model vit_mini, or a larger one", method);
  if (needs_class_token && !vit->layout().class_token)
    fail<InputError>("--method {} needs a ViT with a class token", method);
  const nn::ViTOptions& options = vit->options();
  if (options.size.height % options.patch != 0 || options.size.width % options.patch != 0)
    fail<InputError>("--method {} needs whole patches; give a --size that is a multiple of {}",
                     method, options.patch);
  if (const Size2d grid = patch_grid(*vit); std::min(grid.height, grid.width) < 2)
    fail<InputError>("--method {} needs at least 2 by 2 patches; give a --size of {} or more",
                     method, 2 * options.patch);
  return *vit;
}

std::int64_t patch_count(const nn::ViT& vit) {
  return patch_grid(vit).height * patch_grid(vit).width;
}

nn::Sequential transformer(const nn::ViTLayout& layout, double eps, const std::string& name) {
  if (layout.width % layout.heads != 0)
    fail<InputError>("--set {0}_heads must divide {0}_width", name);
  if (layout.depth > 256) fail<InputError>("--set {}_depth must be at most 256", name);
  nn::Sequential layers;
  for (std::int64_t i = 0; i < layout.depth; ++i)
    layers.add(
        nn::backward_barrier(nn::TransformerBlock(layout.width, layout.heads, {.eps = eps})));
  layers.add(nn::LayerNorm(layout.width, {.eps = eps}));
  return layers;
}

datasets::BlockMaskOptions mask_options(Plan& plan) {
  const datasets::BlockMaskOptions options{
      .seed = plan.settings().seed,
      .images = plan.fraction("masked_images", 0.5),
      .ratio = {plan.fraction("mask_min", 0.1), plan.fraction("mask_max", 0.5)}};
  if (options.images == 0 || options.ratio.low == 0 || options.ratio.low > options.ratio.high)
    throw InputError(
        "--set needs masked_images and mask_min above 0, and mask_min at most mask_max");
  return options;
}

losses::Centres zero_centres(std::int64_t prototypes) {
  const auto centre = [&] { return variable(zeros({prototypes}), {.trainable = false}); };
  return {centre(), centre()};
}

void move_centres(const losses::Centres& centres, const losses::TokenScores& teacher,
                  double momentum) {
  assign(centres.views, losses::moved_centre(centres.views, teacher.views, {}, momentum));
  assign(centres.patches, losses::moved_centre(centres.patches, {teacher.patches}, {}, momentum));
}

Tokens tokens_of(const Step& step, nn::Sequential& encoder, const Tensor& mask,
                 const Tensor& mask_token) {
  auto* vit = &dynamic_cast<nn::ViT&>(encoder[0]);
  const Step global = step.only(0, 2);
  std::vector<Tensor> inputs{cat(global.views)};
  if (mask.defined()) inputs.push_back(mask.to(inputs[0].device()));
  const Tensor tokens = global.through(
      [vit, mask_token](const std::vector<Tensor>& in) {
        return in.size() > 1 ? vit->masked_tokens(in[0], in[1], mask_token) : vit->tokens(in[0]);
      },
      inputs);
  Tensor classes = select(tokens, 1, 0);
  if (const std::int64_t locals = std::ssize(step.views) - 2; locals > 0)
    classes = cat({classes, step.only(2, locals).through(encoder)});
  return {classes, slice(tokens, 1, 1, tokens.shape()[1])};
}

}  // namespace weft::training::methods
