// `weft check`: trains each method for three steps, whole and split, and compares the results.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/training/pretrained.h>
#include <weft/training/run.h>
#include <weft/training/trainer.h>

#include <random>
#include <set>

#include "autograd/distributed/invariants.h"
#include "autograd/engine/context.h"
#include "dist/collectives/alone_scope.h"
#include "nn/splits.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"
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

/// These make the heads small, and bring all of a method's state and randomness into three steps.
const std::map<std::string, double> test_options{{"hidden", 32},
                                                 {"width", 16},
                                                 {"predictor", 32},
                                                 {"prototypes", 10},
                                                 {"directions", 8},
                                                 {"decoder_width", 8},
                                                 {"patch", 2},
                                                 {"queue", 20},
                                                 {"queue_epoch", 0},
                                                 {"frozen_epochs", 1},
                                                 {"local_views", 1},
                                                 {"jitter", 0.5},
                                                 {"stochastic_depth", 0.2},
                                                 {"predictor_width", 8}};

/// Saves a small teacher of colour images, which is the same on every rank.
void save_random_teacher(const std::filesystem::path& file) {
  Pretrained teacher;
  teacher.model = "small";
  teacher.norm = "group";
  teacher.preprocessing = {{0, 3, 12, 12}, datasets::imagenet_statistics()};
  teacher.encoder = initial_encoder({.seed = 1, .norm = "group"}, teacher.preprocessing.shape);
  save_pretrained(file, teacher);
}

/// SGD moves the weights in proportion to the gradient, where Adam would hide a wrong scale.
Settings settings_for(const std::string& method, const Tensor& images,
                      const std::filesystem::path& teacher) {
  Settings settings = defaults_for(method);
  if (recipe_named(method).needs_teacher) {
    save_random_teacher(teacher);
    settings.teacher = teacher;
  }
  settings.steps = 3;
  settings.batch = 12;
  settings.optimizer = "sgd";
  settings.lr = 0.01;
  settings.weight_decay = 0;
  settings.dtype = DType::f64;
  settings.device = images.device();
  const BuiltModel model = build_model(settings, images.shape(), Device::cpu(), {}, 1);
  for (const auto& [name, usual] : model.options) {
    if (test_options.contains(name)) settings.options[name] = test_options.at(name);
  }
  return settings;
}

/// Trains, and returns the losses, the gradient norms, the weights' changes and the other state.
nn::RunResults results_of(const Settings& settings, const Tensor& images,
                          const dist::Group& group) {
  Trainer trainer(images, settings, group);
  const NamedTensors before = trainer.method().state_dict();
  std::set<std::string> trained;
  for (const auto& [name, parameter] : trainer.method().named_parameters()) {
    if (parameter.is_tracked()) trained.insert(name);
  }
  nn::RunResults results;
  trainer.run(trainer.steps(), [&](const StepReport& report) {
    const std::string step = std::to_string(report.step);
    results["the loss"].add(step, tensor<double>({report.loss}));
    results[nn::gradient_quantity].add(step, tensor<double>({report.grad_norm}));
  });
  for (const auto& [name, value] : trainer.method().state_dict()) {
    if (trained.contains(name)) {
      results["the weights"].add(name, (value - before.at(name)).to(Device::cpu()));
    } else {
      results[name.substr(0, name.find('.'))].add(name, value.to(Device::cpu()).to(DType::f64));
    }
  }
  return results;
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

  std::error_code ignored;
  const std::filesystem::path teacher =
      std::filesystem::temp_directory_path(ignored) /
      fmt::format("weft-teacher-{:08x}.safetensors", std::random_device()());
  const OnExit remove_teacher([&] { std::filesystem::remove(teacher, ignored); });
  std::size_t agreed = 0;
  for (const std::string& method : methods) {
    std::map<std::string, nn::RunResults> wholes;
    const Settings usual = settings_for(method, images, teacher);
    for (const Split& split : splits) {
      Settings settings = usual;
      settings.norm = split.micro_batch ? "group" : "batch";
      if (!wholes.contains(settings.norm)) {
        const dist::AloneScope alone(
            "in a method, use step.group, and not a group of the program's");
        wholes[settings.norm] = results_of(settings, images, {});
      }
      settings.shares = split.shares;
      settings.parallel = split.parallel;
      settings.micro_batch = split.micro_batch;
      double steps_error = 0;  // of the loss, the gradient and the weights
      double state_error = 0;
      std::string differs;
      nn::RunResults results;
      try {
        results = results_of(settings, images, world);
      } catch (const Refusal& refusal) {
        say(fmt::format("{:<9}{:<23}REFUSED: {}", method, split.name, refusal.what()));
        continue;
      }
      for (const auto& [quantity, check] :
           nn::compare_runs("prove", wholes[settings.norm], results, world, tolerance)) {
        double& error = quantity.starts_with("the ") ? steps_error : state_error;
        error = std::max(error, check.gap);
        if (!check.passed()) differs += (differs.empty() ? "DIFFERS in " : ", ") + quantity;
      }
      agreed += differs.empty() ? 1 : 0;
      say(fmt::format("{:<9}{:<23}{:<11}{:<6}{:>8.1e}{:>9.1e}  {}", method, split.name,
                      fmt::to_string(fmt::join(split.shares, " + ")), settings.norm, steps_error,
                      state_error, differs.empty() ? "ok" : differs));
    }
  }
  say(fmt::format("\n{} of {} agree to {}.", agreed, methods.size() * splits.size(), tolerance));
  return agreed == methods.size() * splits.size();
}

}  // namespace weft::training
