#include "training/run/settings_table.h"

#include <weft/training/method.h>

#include "dist/launch/launch.h"
#include "tensor/fail.h"
#include "training/model/encoders.h"

namespace weft::training {
namespace {

template <class T>
void check_value(const Setting& row, const T& value) {
  const auto& [name, low, high, choices] = row.argument;
  if constexpr (requires { value.has_value(); }) {
    if (value) check_value(row, *value);
  } else if constexpr (std::signed_integral<T>) {
    if (std::cmp_less(value, low) || std::cmp_greater(value, high))
      fail<InputError>("{} is {}; give from {} to {}", row.flag, value, low, high);
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, DType>) {
    if (!choices.empty() && std::ranges::count(choices, fmt::format("{}", value)) == 0)
      fail<InputError>("{} '{}' is unknown; use {}", row.flag, value, fmt::join(choices, ", "));
  }
}

}  // namespace

SettingsTable settings_table(RunOptions& options) {
  using enum OnResume;
  Settings& s = options.settings;
  datasets::LabelOptions& labels = options.labels;
  // clang-format off
  return {.general = {
      {"--method", &s.method, one_of(method_names(), "NAME"), "The self-supervised method", fixed},
      {"--model", &s.model, one_of(model_names(), "NAME"), "The encoder", fixed},
      {"--data", &options.data, {"NAME|PATH"},
       "An image folder, or CSV, IDX, CIFAR or .npy files (default {})", any},
      {"--labels", &labels.file, {"FILE"}, "Labels for some or all of the folder's images", any},
      {"--label-column", &labels.label_column, {"NAME"}, "The label file's column of classes", any},
      {"--split-column", &labels.split_column, {"NAME"}, "The label file's column of splits", any},
      {"--test-split", &labels.test_split, one_of({"test", "val"}),
       "The split to score on (default: test, if it has labels)", any},

      {"--size", &s.size, {"N", 1, 4096},
       "The input size in pixels (default: the images', up to 224 or, for photos, 96)", inherited},
      {"--mean", &s.mean, {"X[,X,X]"},
       "The mean that normalises pixels in [0, 1] (for colour, ImageNet's)", inherited},
      {"--deviation", &s.deviation, {"X[,X,X]"},
       "The standard deviation that normalises them", inherited},
      {"--value-range", &options.value_range, {"LOW,HIGH"},
       "The values of black and white (default: the weights', or the images' own)", fixed},
      {"--views", &s.views, one_of({"plain", "photo"}),
       "The augmentation (default: photo for colour images)", inherited},
      {"--vertical-flips", &s.vertical_flips, {}, "Flip half the views upside down", inherited},
      {"--quarter-turns", &s.quarter_turns, {}, "Turn views by random right angles", inherited},
      {"--init", &s.init, {"W"},
       "The encoder's starting weights: a run, a model, or hf://OWNER/NAME", any},

      {"--teacher", &s.teacher, {"W"},
       "Distil this run, checkpoint, model's folder or file, or hf://OWNER/NAME", any},
      {"--teacher-model", &s.teacher_model, {"NAME"},
       "The teacher's encoder, unless its weights name it", fixed},
      {"--teacher-size", &s.teacher_size, {"N", 1, 4096},
       "The teacher's input size (default: its own, up to 3 times --size)", inherited},
      {"--teacher-features", &s.teacher_features, one_of({"once", "every-step"}),
       "Compute them once for each image, or for each view (default: once)", inherited},

      {"--out", &options.out, {"DIR"}, "The run's folder (default: the next free one in runs/)"},
      {"--resume", &options.resume, {}, "Resume that run from its last checkpoint"},
      {"--extend", &options.extend, {}, "Let --resume train for longer, or on changed images"},
      {"--overwrite", &options.overwrite, {}, "Replace an earlier run in that folder"},
      {"--checkpoint-every", &options.checkpoint_every, {"N"},
       "Steps between checkpoints (default: ten minutes)", any},
      {"--keep-checkpoints", &options.keep_checkpoints, {"N"},
       "Checkpoints to keep (default {})", any},
      {"--keep-best", &options.keep_best, {},
       "Keep the encoder with the best kNN score on validation images", any},

      {"--epochs", &s.epochs, {"N"}, "Passes over the data", length},
      {"--steps", &s.steps, {"N"}, "Optimizer steps, in place of --epochs", length},
      {"--batch", &s.batch, {"N"}, "The global batch size, over all ranks", fixed},
      {"--optimizer", &s.optimizer, one_of({"adamw", "sgd", "lars", "muon"}),
       "The optimizer (default {})", fixed},
      {"--lr", &s.lr, {"X"}, "The peak learning rate", fixed},
      {"--weight-decay", &s.weight_decay, {"X"},
       "The weight decay of parameters with two or more dimensions", fixed},
      {"--warmup", &s.warmup, {"X"}, "The fraction of the steps for learning rate warmup", fixed},
      {"--clip", &s.clip, {"X"}, "Clip the gradient to this norm", fixed},
      {"--set", &s.options, {"NAME=X"},
       "An option of the method, such as temperature=0.1", fixed, "options"},
      {"--seed", &s.seed, {"N", 0, UINT64_MAX},
       "Seeds the weights, the shuffling and all draws in a step (default {})", fixed},
      {"--dtype", &s.dtype, one_of({"f32", "f64", "bf16"}),
       "The precision; bf16 is mixed precision (default {})", fixed},

      {"--parallel", &s.parallel, one_of({"replicate", "shard", "diloco"}),
       "DDP, FSDP or DiLoCo (default {})", any},
      {"--micro-batch", &s.micro_batch, {"N"},
       "Encode at most N images at a time on each rank (GradCache)", chunking},
      {"--norm", &s.norm, one_of({"batch", "group"}),
       "The norm layers; group makes micro-batches exact (default {})", fixed},
      {"--batch-norm", &s.batch_norm, one_of({"global", "per-chunk"}),
       "Statistics of the global batch, or of each micro-batch (default {})", fixed},
      {"--timeline", &options.timeline, {"FILE"}, "Profile step 10, and write a Chrome trace"},

      {"--hold-out", &options.hold_out, {"N"},
       "Score on N of the training images, and train on the rest", fixed},
      {"--knn-every", &options.knn_every, {"N"}, "Compute the kNN score every N steps", any},
      {"--no-baselines", &options.baselines, {},
       "Score neither the untrained encoder nor raw pixels", any, "baselines"},
      {"--no-eval", &options.evaluate, {}, "Skip the scores", any, "evaluate"},
      {"--no-report", &options.report, {}, "Skip report.html", any, "report"},
  }, .diloco = {
      {"--sync-every", &s.sync_every, {"N"}, "Inner steps between rounds (default {})", fixed},
      {"--outer-lr", &s.outer_lr, {"X"}, "The outer optimizer's learning rate (default {})", fixed},
      {"--outer-momentum", &s.outer_momentum, {"X"}, "Its Nesterov momentum (default {})", fixed},
      {"--fragments", &s.fragments, {"N"},
       "Parts of the model that are synchronised in turn (default {})", fixed},
      {"--sync-delay", &s.sync_delay, {"N", 0},
       "Inner steps that overlap with a round (default {})", fixed},
      {"--blend", &s.blend, {"X"},
       "The fraction of its weights that a worker keeps (0.5 with a delay)", fixed},
      {"--sync-bf16", &s.sync_bf16, {}, "Send pseudo-gradients as bf16", fixed},
      {"--anchor-on-host", &s.anchor_on_host, {},
       "Keep the anchor and the outer optimizer's state off the GPU", any},
      {"--worker-parallel", &s.worker_parallel, one_of({"replicate", "shard"}),
       "DDP or FSDP within each worker (default {})", any},
      {"--worker-ranks", &s.worker_ranks, {"N", 1, dist::most_ranks},
       "The ranks of each worker (default 1)", any},
  }};
  // clang-format on
}

std::vector<Setting> stored_settings(RunOptions& options) {
  auto [rows, diloco] = settings_table(options);
  if (options.settings.parallel == "diloco") rows.insert(rows.end(), diloco.begin(), diloco.end());
  std::erase_if(rows, [](const Setting& row) { return row.on_resume == OnResume::not_stored; });
  for (Setting& row : rows) {
    if (row.key.empty()) row.key = row.flag.substr(2);
    std::ranges::replace(row.key, '-', '_');
  }
  return rows;
}

void check_against_table(RunOptions options) {
  if (options.settings.steps) options.settings.epochs = 1;  // it is then unused
  // A default is valid even if its flag cannot give it, as with the 0 of --knn-every.
  RunOptions defaults{.settings = {.parallel = "diloco"}};
  const std::vector<Setting> default_rows = stored_settings(defaults);
  for (std::size_t i = 0; const Setting& row : stored_settings(options)) {
    const auto check = [&]<class T>(T* field) {
      if (*field != *std::get<T*>(default_rows[i].field)) check_value(row, *field);
    };
    std::visit(check, row.field);
    ++i;
  }
}

Argument one_of(const std::vector<std::string>& choices, const std::string& name) {
  return {.name = name.empty() ? fmt::to_string(fmt::join(choices, "|")) : name,
          .choices = choices};
}

DType dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
    if (to_string(dtype) == name) return dtype;
  }
  fail("the dtype '{}' is unknown", name);
}

}  // namespace weft::training
