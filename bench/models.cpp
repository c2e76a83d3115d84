// The workloads that train or run a whole model.
#include "bench/workload.h"

namespace weft::bench {
namespace {

/// The check of a large batch uses only this many images, to save memory and autotuning time.
constexpr std::int64_t checked_images = 16;

struct Classifier {
  std::shared_ptr<nn::Module> model;
  std::int64_t side;
  std::int64_t classes;
};

/// With its residual branches at full weight, an untrained ResNet-50 magnifies rounding until two
/// correct f32 gradients differ by 3%. The speed does not depend on the weights.
nn::ResNet damped_resnet50(std::int64_t classes) {
  nn::ResNet model = nn::resnet50({.classes = classes});
  for (const auto& [name, weight] : model.named_parameters()) {
    if (name.ends_with("bn3.weight")) assign(weight, full_like(weight, 0.1));
  }
  return model;
}

Classifier classifier_named(const std::string& name) {
  const auto shared = []<class Model>(Model model) {
    return std::make_shared<Model>(std::move(model));
  };
  if (name == "resnet18")
    return {shared(nn::resnet18({.classes = 10, .small_stem = true})), 32, 10};
  if (name.starts_with("resnet18-"))
    return {shared(nn::resnet18()), std::stoll(name.substr(9)), 1000};
  if (name == "vit_tiny")
    return {shared(nn::vit_tiny({.classes = 10, .size = 32, .patch = 4})), 32, 10};
  if (name == "resnet50") return {shared(damped_resnet50(1000)), 224, 1000};
  if (name == "vit_small") return {shared(nn::vit_small()), 224, 1000};
  throw InputError("there is no model " + name);
}

Tensor first_rows(const Tensor& x) {
  return slice(x, 0, 0, std::min(x.shape()[0], checked_images));
}

std::function<double(int)> steps_of(const std::shared_ptr<training::Trainer>& trainer) {
  return [trainer](int count) {
    double loss = 0;
    trainer->run(count, [&](const training::StepReport& report) { loss = report.loss; });
    return loss;
  };
}

void add_projector(nn::Sequential& model, std::int64_t inputs, std::int64_t hidden,
                   std::int64_t outputs) {
  model.add(nn::Linear(inputs, hidden, {.bias = false}));
  model.add(nn::BatchNorm(hidden));
  model.add(nn::ReLU());
  model.add(nn::Linear(hidden, outputs, {.bias = false}));
}

std::shared_ptr<optim::Optimizer> lars_for(std::vector<Tensor> parameters) {
  auto lars = std::make_shared<optim::LARS>(
      parameters, optim::LARSOptions{.lr = 0.01, .weight_decay = 1e-6, .trust = 0.02});
  std::erase_if(parameters, [](const Tensor& parameter) { return parameter.ndim() > 1; });
  lars->add_group(parameters, {.weight_decay = 0, .adapt = false});
  return lars;
}

/// PyTorch's side implements LARS itself, so the check compares the weight updates.
NamedTensors with_changes(const NamedTensors& inputs, const Tensor& loss,
                          optim::Optimizer& optimizer) {
  NamedTensors all{{"expected.loss", loss}};
  for (const auto& [name, x] : inputs) all.add(name, detach(x) + 0);
  optimizer.step(backward(loss));
  for (const auto& [name, x] : inputs) {
    if (x.is_variable() && x.ndim() > 1) all.add("expected." + name, x - all.at(name));
  }
  return all;
}

Workload training_steps(const std::shared_ptr<nn::Module>& model, const Tensor& images,
                        const Tensor& labels, bool with_lars, const Setting& in) {
  const std::shared_ptr<optim::Optimizer> optimizer =
      with_lars
          ? lars_for(model->parameters())
          : std::make_shared<optim::AdamW>(model->parameters(), optim::AdamWOptions{.lr = 1e-5});
  const auto step = [=] {
    const MixedPrecision precision(in.dtype == DType::bf16);
    Tensor loss = losses::cross_entropy((*model)(images), labels);
    optimizer->step(backward(loss));
    return loss;
  };
  const auto check = [=] {
    NamedTensors inputs = model->named_parameters();
    inputs.add("images", first_rows(images));
    inputs.add("labels", first_rows(labels));
    const Tensor loss = losses::cross_entropy((*model)(inputs.at("images")), inputs.at("labels"));
    return with_lars ? with_changes(inputs, loss, *optimizer) : with_gradients(inputs, loss);
  };
  return {repeated(step), check};
}

/// In bf16, `served` has its weights converted once.
Workload inference(const std::shared_ptr<nn::Module>& model,
                   const std::shared_ptr<nn::Module>& served, const Tensor& images,
                   const Setting& in) {
  model->eval();
  served->eval();
  served->to(in.device);
  served->to(in.dtype);
  const auto step = [served, inputs = images.to(in.dtype)] {
    const NoGrad no_grad;
    return (*served)(inputs);
  };
  const auto check = [=] {
    NamedTensors all = model->state_dict();
    all.add("images", first_rows(images));
    all.add("expected.logits", (*model)(all.at("images")));
    return all;
  };
  return {repeated(step), check};
}

}  // namespace

/// Loading and augmentation included. The check covers the network and loss, on fixed views.
Workload quick_start(const Setting& in) {
  const auto trainer = std::make_shared<training::Trainer>(
      datasets::load("fashion-mnist", {.images_only = true}).train.images,
      training::Settings{.steps = 500'000, .dtype = in.dtype, .device = in.device}, in.world);
  const auto check = [in] {
    nn::Sequential model = nn::small_encoder(1, {28, 28});
    add_projector(model, 256, 512, 256);
    model.to(in.device);
    model.replicate(in.world);
    NamedTensors inputs = model.named_parameters();
    inputs.add("views", randn({2, 128, 1, 28, 28}, {.device = in.device}));
    const auto [begin, end] = in.world.share(128);
    const Tensor views = reshape(slice(inputs.at("views"), 1, begin, end), {-1, 1, 28, 28});
    const std::vector<Tensor> z = split(model(views), end - begin);
    return with_gradients(inputs, losses::barlow_twins(z[0], z[1], in.world, {.lambda = 0.025}));
  };
  return {steps_of(trainer), check};
}

Workload classifier(const std::string& model, const std::string& task, std::int64_t batch,
                    const Setting& in) {
  const auto [network, side, classes] = classifier_named(model);
  network->to(in.device);
  const Tensor images = permute(randn({batch, side, side, 3}, {.device = in.device}), {0, 3, 1, 2});
  if (task == "inference") return inference(network, classifier_named(model).model, images, in);
  if (task != "adamw" && task != "lars") throw InputError("there is no task " + task);
  return training_steps(network, images, randint(0, classes, {batch}, in.device), task == "lars",
                        in);
}

/// Decoding and augmentation included. It is checked like the quick start.
Workload simclr(std::int64_t batch, const Setting& in) {
  const char* folder = std::getenv("BENCH_PHOTOS");
  const auto trainer = std::make_shared<training::Trainer>(
      datasets::discover(folder != nullptr ? folder : "").train.images,
      training::Settings{.method = "simclr",
                         .model = "resnet50",
                         .steps = 500'000,
                         .batch = batch,
                         .dtype = in.dtype,
                         .device = in.device,
                         .options = {{"hidden", 2048}},
                         .size = 224});
  const auto check = [in, n = std::min(batch, checked_images / 2)] {
    nn::Sequential model{damped_resnet50(0)};
    add_projector(model, 2048, 2048, 128);
    model.to(in.device);
    NamedTensors inputs = model.named_parameters();
    inputs.add("views", randn({2 * n, 3, 224, 224}, {.device = in.device}));
    const std::vector<Tensor> z = split(model(inputs.at("views")), n);
    return with_gradients(inputs, losses::nt_xent(z[0], z[1], {}, {.temperature = 0.1}));
  };
  return {steps_of(trainer), check};
}

}  // namespace weft::bench
