#include "training/model/build_model.h"

#include "autograd/engine/context.h"
#include "io/text.h"
#include "tensor/backend.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"
#include "training/model/encoders.h"

namespace weft::training {
namespace {

void refuse_unknown_options(const Plan& plan) {
  const std::vector<std::string> known(plan.option_names().begin(), plan.option_names().end());
  const std::map<std::string, std::string> needs{{"output_affine", "output_norm"},
                                                 {"output_scale_only", "output_norm"},
                                                 {"start_temperature", "temperature_epochs"},
                                                 {"warmup_inclusive", "start_lr"}};
  for (const auto& [name, value] : plan.settings().options) {
    if (plan.options().contains(name)) continue;
    if (const auto need = needs.find(name);
        need != needs.end() && plan.option_names().contains(need->second))
      fail<InputError>("--set {} has no effect without {}", name, need->second);
    fail<InputError>("--set {} is unknown to '{}' with '{}' and {}; {}", name,
                     plan.settings().method, plan.settings().model, plan.settings().optimizer,
                     io::suggestion(name, known));
  }
}

/// At the full learning rate, random heads would ruin pretrained weights, and so would the batch
/// statistics of a few augmented images. Returns the factor for the encoder's learning rate.
double protect_pretrained(Plan& plan, Method& method) {
  const Settings& settings = plan.settings();
  const auto applies = [&](const char* option) {
    return !settings.init.empty() || settings.options.contains(option);
  };
  if (applies("frozen_batch_norm") && plan.count("frozen_batch_norm", 1, /*least=*/0) > 0) {
    std::vector<nn::Module*> encoders{&method.encoder};
    for (nn::Module* module : method.modules()) {
      if (auto* teacher = dynamic_cast<Teacher*>(module)) encoders.push_back(&teacher->encoder);
    }
    for (nn::Module* encoder : encoders) {
      for (nn::Module* norm : batch_norms_in(*encoder)) norm->eval();
    }
  }
  return applies("encoder_lr") ? plan.number("encoder_lr", 0.005) : 1;
}

}  // namespace

bool is_sharded(const Settings& settings) {
  return (settings.parallel == "diloco" ? settings.worker_parallel : settings.parallel) == "shard";
}

BuiltModel build_model(const Settings& settings, const Shape& images, Device device,
                       const dist::Group& group, std::int64_t teacher_width) {
  backend(device).check_supports(settings.dtype);
  const SeedScope seed(settings.seed);
  Plan plan(settings, images, teacher_width);
  std::unique_ptr<Method> method = recipe_named(settings.method).build(plan);
  if (method->views.empty()) fail("Trainer: the method '{}' has no views", settings.method);
  method->to(computed(settings.dtype));
  method->to(device);
  is_sharded(settings) ? method->shard(group) : method->replicate(group);

  const double encoder_lr = protect_pretrained(plan, *method);
  auto optimization = std::make_unique<detail::Optimization>(plan, *method, encoder_lr);
  refuse_unknown_options(plan);
  for (auto& [view, count] : method->views) {
    view.statistics = {settings.mean, settings.deviation};
    if (view.size.height == 0) view.size.height = images[2];
    if (view.size.width == 0) view.size.width = images[3];
  }
  return {std::move(method), std::move(optimization), plan.options()};
}

const nn::Sequential& saved_encoder(Method& method) {
  for (nn::Module* module : method.modules()) {
    const auto* teacher = dynamic_cast<Teacher*>(module);
    if (teacher != nullptr && teacher->is_saved) return teacher->encoder;
  }
  return method.encoder;
}

nn::Sequential initial_encoder(Settings settings, const Shape& images) {
  settings.init.clear();
  const SeedScope seed(settings.seed);
  Plan plan(settings, images, /*teacher_width=*/1);  // a head is built after the encoder
  const std::vector<std::string> known = method_names();
  if (std::ranges::find(known, settings.method) == known.end()) return make_encoder(plan).network;
  return std::move(recipe_named(settings.method).build(plan)->encoder);
}

}  // namespace weft::training
