#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/training/run.h>
#include <weft/training/trainer.h>

#include <cmath>

#include "autograd/random/seed_scope.h"
#include "nn/splits.h"
#include "tensor/fail.h"
#include "training/model/build_model.h"

namespace weft::training {
namespace {

constexpr double tolerance = 1e-10;

struct Split {
  const char* name;
  std::vector<std::int64_t> shares;
  const char* parallel = "replicate";
  std::optional<std::int64_t> micro_batch = {};
};

const std::vector<Split> splits{
    {"equal shares", {4, 4, 4}},
    {"unequal shares", {1, 7, 4}},
    {"an empty share", {0, 5, 7}},
    {"shards", {1, 7, 4}, "shard"},
    {"micro-batches", {1, 7, 4}, "replicate", 3},
    {"shards, micro-batches", {5, 0, 7}, "shard", 3},
};

/// Small heads, and all the state and randomness that a method can have, in use within three steps.
const std::map<std::string, double> searching{
    {"hidden", 32},           {"width", 16},        {"predictor", 32},  {"prototypes", 10},
    {"directions", 8},        {"decoder_width", 8}, {"patch", 4},       {"queue", 20},
    {"queue_epoch", 0},       {"frozen_epochs", 1}, {"local_views", 1}, {"jitter", 0.5},
    {"stochastic_depth", 0.2}};

/// SGD moves the weights in proportion to the gradient, where Adam would hide a wrong scale.
Settings settings_for(const std::string& method, const Tensor& images) {
  Settings settings = defaults_for(method);
  settings.steps = 3;
  settings.batch = 12;
  settings.optimizer = "sgd";
  settings.lr = 0.01;
  settings.weight_decay = 0;
  settings.dtype = DType::f64;
  settings.device = images.device();
  for (const auto& [name, usual] : build_model(settings, images.shape(), Device::cpu()).options) {
    if (searching.contains(name)) settings.options[name] = searching.at(name);
  }
  return settings;
}

/// What a run did, in parts that are each compared as a whole, on the CPU.
using Outcome = std::map<std::string, std::vector<Tensor>>;

Outcome outcome_of(const Settings& settings, const Tensor& images, const dist::Group& group) {
  Trainer trainer(images, settings, group);
  const NamedTensors before = trainer.method().state_dict();
  NamedTensors trained;
  for (const auto& [name, parameter] : trainer.method().named_parameters()) {
    if (parameter.is_tracked()) trained.add(name, parameter);
  }
  Outcome outcome;
  trainer.run(trainer.steps(), [&](const StepReport& report) {
    outcome["the loss"].push_back(tensor<double>({report.loss}));
    outcome["the gradient"].push_back(tensor<double>({report.grad_norm}));
  });
  for (const auto& [name, value] : trainer.method().state_dict()) {
    if (trained.contains(name)) {
      outcome["the weights"].push_back((value - before.at(name)).to(Device::cpu()));
    } else {
      outcome[name.substr(0, name.find('.'))].push_back(value.to(Device::cpu()).to(DType::f64));
    }
  }
  return outcome;
}

struct Verdict {
  double steps = 0;
  double state = 0;
  std::string differs;
};

Verdict compare(const Outcome& whole, const Outcome& split, const dist::Group& world) {
  Verdict verdict;
  for (const auto& [part, tensors] : whole) {
    double difference = 0;
    double magnitude = 1e-300;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      difference = std::max(difference, nn::largest_magnitude(tensors[i] - split.at(part)[i]));
      magnitude = std::max(magnitude, nn::largest_magnitude(tensors[i]));
    }
    if (part == "the gradient" && magnitude == 1e-300)
      fail("prove: the gradient is zero, which would prove nothing");
    const Tensor own = tensor<double>({std::isinf(magnitude) ? INFINITY : difference / magnitude});
    const auto gap = dist::all_reduce(own, world, dist::Reduction::max).item<double>();
    double& worst = part.starts_with("the ") ? verdict.steps : verdict.state;
    worst = std::max(worst, gap);
    if (gap > tolerance) verdict.differs += (verdict.differs.empty() ? "DIFFERS in " : ", ") + part;
  }
  return verdict;
}

}  // namespace

bool prove(const std::vector<std::string>& methods, const dist::Group& world,
           std::optional<Device> device) {
  if (world.size() != proof_ranks)
    fail<InputError>("the check needs {0} ranks, got {1}; start it with `weft run -n {0}`",
                     proof_ranks, world.size());
  if (methods.empty()) fail("prove: needs at least one method");
  const SeedScope seed(0);
  // Two batches, so that the third step starts an epoch.
  const Tensor images =
      (256 * rand({24, 1, 8, 8})).to(DType::u8).to(device ? *device : world.device());
  const auto say = [&](const std::string& line) {
    if (world.rank() == 0) fmt::print("{}\n", line);
    std::fflush(stdout);
  };
  say(fmt::format("Three steps on {} ranks against those of one process, in f64\nDevice: {} ({})\n",
                  world.size(), images.device(), describe(images.device())));
  say(fmt::format("{:<9}{:<23}{:<11}{:<6}{:>8}{:>9}", "Method", "Split", "Images", "Norm", "Steps",
                  "State"));

  std::size_t agreed = 0;
  for (const std::string& method : methods) {
    std::map<std::string, Outcome> wholes;
    const Settings usual = settings_for(method, images);
    for (const Split& split : splits) {
      Settings settings = usual;
      settings.norm = split.micro_batch ? "group" : "batch";
      if (!wholes.contains(settings.norm)) wholes[settings.norm] = outcome_of(settings, images, {});
      settings.shares = split.shares;
      settings.parallel = split.parallel;
      settings.micro_batch = split.micro_batch;
      const Verdict verdict =
          compare(wholes[settings.norm], outcome_of(settings, images, world), world);
      agreed += verdict.differs.empty() ? 1 : 0;
      say(fmt::format("{:<9}{:<23}{:<11}{:<6}{:>8.1e}{:>9.1e}  {}", method, split.name,
                      fmt::format("{}", fmt::join(split.shares, " + ")), settings.norm,
                      verdict.steps, verdict.state,
                      verdict.differs.empty() ? "ok" : verdict.differs));
    }
  }
  say(fmt::format("\n{} of {} agree to {}.", agreed, methods.size() * splits.size(), tolerance));
  return agreed == methods.size() * splits.size();
}

}  // namespace weft::training
