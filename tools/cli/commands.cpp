#include "tools/cli/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <weft/tensor/version.h>
#include <weft/training/method.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "io/text.h"
#include "training/loop/encoders.h"

namespace weft::tools {
namespace {

// Kinds of flag.

/// CLI11's own range check prints "not in range" for a word, and lets an overflow through.
CLI::Validator whole_number(std::uint64_t low, std::uint64_t high) {
  const auto check = [=](std::string& text) -> std::string {
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end || value < low || value > high) {
      return fmt::format("'{}' is not a whole number from {} to {}", text, low, high);
    }
    text = std::to_string(value);  // or "010" would be read as octal
    return "";
  };
  return {check, ""};
}

CLI::Option* add_count(CLI::App& command, const std::string& name, auto& value,
                       const std::string& help, std::uint64_t high = 1'000'000'000) {
  return command.add_option(name, value, help)->transform(whole_number(1, high))->option_text("N");
}

std::string in_one_spelling(std::string choice) {
  std::ranges::replace(choice, '_', '-');
  return io::lowercase(choice);
}

void add_choice(CLI::App& command, const std::string& name, std::string& value,
                const std::vector<std::string>& choices, const std::string& help) {
  command
      .add_option(name, value, value.empty() ? help : fmt::format("{} (default {})", help, value))
      ->transform(CLI::IsMember(choices, in_one_spelling))
      ->option_text(fmt::format("{}", fmt::join(choices, "|")));
}

/// For more choices than fit beside the flag.
void add_name(CLI::App& command, const std::string& name, std::string& value,
              const std::vector<std::string>& choices, const std::string& help) {
  command.add_option(name, value, fmt::format("{}:\n{}", help, fmt::join(choices, " ")))
      ->transform(CLI::IsMember(choices, in_one_spelling))
      ->option_text("NAME");
}

void add_number(CLI::App& command, const std::string& name, auto& value, const std::string& help) {
  command.add_option(name, value, help)->option_text("X");
}

void add_path(CLI::App& command, const std::string& name, std::filesystem::path& path,
              const std::string& text, const std::string& help) {
  command.add_option(name, help)
      ->each([&path](const std::string& word) { path = word; })
      ->option_text(text);
}

/// A flag that turns off what is on by default.
void add_refusal(CLI::App& command, const std::string& name, bool& wanted,
                 const std::string& help) {
  command
      .add_flag_function(
          name, [&wanted](std::int64_t given) { wanted = given <= 0; }, help)
      ->take_last();
}

CLI::Option* add_levels(CLI::App& command, const std::string& name, std::vector<double>& levels,
                        const std::string& help) {
  const auto read = [&levels](const std::string& text) {
    levels.clear();
    for (const std::string& word : CLI::detail::split(text, ',')) {
      if (!CLI::detail::lexical_cast(CLI::detail::trim_copy(word), levels.emplace_back()))
        throw CLI::ValidationError(
            fmt::format("'{}' is not a list of numbers, as in 0.5,0.5,0.5", text));
    }
  };
  return command.add_option(name, help)->each(read)->option_text("X[,X,X]");
}

// Sets of flags.

/// How images reach an encoder.
void add_input(CLI::App& command, auto& options, const std::string& usual_size) {
  add_count(command, "--size", options.size,
            fmt::format("The side of the encoder's input (default: {})", usual_size), 4096);
  add_levels(command, "--mean", options.mean,
             "What is taken from pixels in [0, 1] (for colour, ImageNet's)");
  add_levels(command, "--deviation", options.deviation, "What they are then divided by");
}

void add_range(CLI::App& command, std::vector<double>& range) {
  add_levels(command, "--value-range", range,
             "The values of black and white (default: the weights', or the images' own)")
      ->option_text("LOW,HIGH");
}

void add_labels(CLI::App& command, datasets::LabelOptions& labels) {
  command
      .add_option("--labels", labels.file, "A label file for some or all of the folder's images")
      ->option_text("FILE");
  command.add_option("--label-column", labels.label_column, "The label file's column of classes")
      ->option_text("NAME");
  command.add_option("--split-column", labels.split_column, "Its column of splits")
      ->option_text("NAME");
  add_choice(command, "--test-split", labels.test_split, {"test", "val"},
             "The split that is scored (default: test, if it has labels)");
}

void add_threads(CLI::App& command, RawFlags& flags) {
  add_count(command, "--threads", flags.threads,
            "Threads for each rank (default: its share of the cores)", 1024);
}

void add_device(CLI::App& command, RawFlags& flags) {
  add_choice(command, "--device", flags.device, {"auto", "cpu", "cuda"}, "Where to compute");
  command.add_flag("--tf32", flags.tf32, "On a GPU, round the inputs of f32 products to TF32");
}

void add_learning(CLI::App& command, RawFlags& flags) {
  training::Settings& settings = flags.run.settings;
  CLI::Option* epochs = add_count(command, "--epochs", settings.epochs, "Passes over the data");
  add_count(command, "--steps", settings.steps, "Steps, in place of --epochs")->excludes(epochs);
  add_count(command, "--batch", settings.batch, "Images a step, on all ranks together");
  add_choice(command, "--optimizer", settings.optimizer, {"adamw", "sgd", "lars"}, "The optimizer");
  add_number(command, "--lr", settings.lr, "The peak learning rate");
  add_number(command, "--weight-decay", settings.weight_decay,
             "That of parameters with two or more dimensions");
  add_number(command, "--warmup", settings.warmup,
             "The share of the steps over which the rate rises");
  add_number(command, "--clip", settings.clip, "A limit on the gradient's norm");
  command
      .add_option("--set", flags.assignments, "An option of the method, such as temperature=0.1")
      ->take_all()
      ->allow_extra_args(false)
      ->option_text("NAME=X");
  command
      .add_option("--seed", settings.seed, "Seeds the weights, the order and the views (default 0)")
      ->transform(whole_number(0, UINT64_MAX))
      ->option_text("N");
}

void add_computing(CLI::App& command, RawFlags& flags) {
  training::Settings& settings = flags.run.settings;
  add_choice(command, "--dtype", flags.dtype, {"f32", "f64", "bf16"},
             "The precision (default f32)");
  add_device(command, flags);
  add_count(command, "--ranks", flags.ranks, "Processes that share each batch (default 1)",
            dist::most_ranks);
  add_threads(command, flags);
  add_choice(command, "--parallel", settings.parallel, {"replicate", "shard", "diloco"},
             "How ranks work together");
  add_count(command, "--micro-batch", settings.micro_batch,
            "The most images in a rank's encoder at a time");
  add_choice(command, "--norm", settings.norm, {"batch", "group"},
             "The norms; group makes micro-batches exact");
  add_choice(command, "--batch-norm", settings.batch_norm, {"global", "per-chunk"},
             "Whose statistics they use");
  add_path(command, "--timeline", flags.run.timeline, "FILE", "Write a Chrome trace of step 10");
}

void add_meeting_place(CLI::App& command, dist::LaunchOptions& launch, const std::string& whose) {
  command
      .add_option("--address", launch.address,
                  fmt::format("Where {} listens for other machines", whose))
      ->option_text("HOST:PORT");
  command.add_option("--job", launch.job, "What tells this job from others")->option_text("NAME");
}

void add_elastic(CLI::App& command, dist::ElasticOptions& elastic) {
  command
      .add_option("--join", elastic.join, "Add this machine's workers to the job at that --address")
      ->option_text("HOST:PORT");
  add_count(command, "--worker-ranks", elastic.worker_ranks, "The ranks of each worker (default 1)",
            dist::most_ranks);
  add_count(command, "--min-workers", elastic.min_workers,
            "With fewer, the rest wait for more (default 1)", dist::most_ranks);
  add_number(command, "--worker-timeout", elastic.worker_timeout,
             "Seconds of silence until a worker counts as lost (default 10)");
  command
      .add_option("--restarts", elastic.restarts,
                  "How often a failed worker is started again (default 3)")
      ->transform(whole_number(0, 1'000'000))
      ->option_text("N");
}

void add_rounds(CLI::App& command, RawFlags& flags) {
  training::Settings& settings = flags.run.settings;
  command.option_defaults()->group(rounds_group);
  add_count(command, "--sync-every", settings.sync_every,
            fmt::format("The steps between the workers' rounds (default {})", settings.sync_every));
  add_number(command, "--outer-lr", settings.outer_lr,
             fmt::format("The outer step's rate (default {})", settings.outer_lr));
  add_number(command, "--outer-momentum", settings.outer_momentum,
             fmt::format("Its Nesterov momentum (default {})", settings.outer_momentum));
  add_count(command, "--fragments", settings.fragments,
            "Parts of the model whose rounds take turns (default 1)");
  command
      .add_option("--sync-delay", settings.sync_delay,
                  "Steps taken while a round is under way (default 0)")
      ->transform(whole_number(0, 1'000'000'000))
      ->option_text("N");
  add_number(command, "--blend", settings.blend,
             "The share of its weights that a worker keeps (0.5 with a delay)");
  command.add_flag("--sync-bf16", settings.sync_bf16, "Send pseudo-gradients as bf16");
  command.add_flag("--anchor-on-host", settings.anchor_on_host,
                   "Keep the anchor and the outer state off the GPU");
  add_choice(command, "--worker-parallel", settings.worker_parallel, {"replicate", "shard"},
             "How a worker's ranks hold the model");
  add_meeting_place(command, flags.launch, "the coordinator");
  add_elastic(command, flags.launch.elastic);
}

void add_no_baselines(CLI::App& command, bool& baselines) {
  add_refusal(command, "--no-baselines", baselines,
              "Score neither the untrained encoder nor raw pixels");
}

void add_folder(CLI::App& command, RawFlags& flags) {
  training::RunOptions& run = flags.run;
  add_path(command, "--out", run.out, "DIR",
           "The run's folder (default: the next free one in runs/)");
  command.add_flag("--resume", run.resume,
                   "Go on from that folder's last checkpoint, with its settings");
  command.add_flag("--extend", run.extend, "Let --resume go on for longer, or with changed images");
  command.add_flag("--overwrite", run.overwrite, "Replace an earlier run in that folder");
  add_count(command, "--checkpoint-every", run.checkpoint_every,
            "Steps between checkpoints (default: ten minutes)");
  add_count(command, "--keep-checkpoints", run.keep_checkpoints, "How many stay (default 3)");
  command.add_flag("--preview", flags.preview, "Only draw some views, as weft-preview.png");
}

// The commands.

void add_train(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("train", "Train an image encoder without labels, and score it");
  training::Settings& settings = flags.run.settings;
  command.footer(
      fmt::format("Each method has defaults of its own. The quick start's are:\n  --method {} "
                  "--model {} --epochs {} "
                  "--batch {} --lr {} --weight-decay {} --warmup {}",
                  settings.method, settings.model, settings.epochs, settings.batch, settings.lr,
                  settings.weight_decay, settings.warmup));
  add_name(command, "--method", settings.method, training::method_names(),
           "The self-supervised method");
  add_name(command, "--model", settings.model, training::model_names(), "The encoder");
  command
      .add_option("--data", flags.run.data,
                  "A folder of images, a CSV, IDX, CIFAR or .npy (default fashion-mnist)")
      ->option_text("NAME|PATH");
  add_labels(command, flags.run.labels);
  command.add_option("--config", flags.config, "A TOML file of these flags; those given here win")
      ->option_text("FILE");
  add_input(command, settings, "the images', up to 224 for files");
  add_range(command, flags.run.value_range);
  add_choice(command, "--views", settings.views, {"plain", "photo"},
             "The usual views (default: photo for colour images)");
  command.add_option("--init", settings.init, "Weights for the encoder to start from")
      ->option_text("FILE");
  add_folder(command, flags);
  add_learning(command, flags);
  add_computing(command, flags);
  add_count(command, "--hold-out", flags.run.hold_out,
            "Score on N of the training images, and train on the rest");
  add_count(command, "--knn-every", flags.run.knn_every, "Take the kNN score after every N steps");
  add_no_baselines(command, flags.run.baselines);
  add_refusal(command, "--no-eval", flags.run.evaluate, "Skip the scores");
  add_refusal(command, "--no-report", flags.run.report, "Skip report.html");
  add_rounds(command, flags);
}

void add_eval(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("eval", "Score a run's encoder with kNN and linear probes");
  command.add_option("RUN_DIR", flags.folder, "A folder that `weft train` wrote")->required();
  command.add_option("--data", flags.evaluation.data, "Other data than the run's own")
      ->option_text("NAME|PATH");
  add_labels(command, flags.evaluation.labels);
  add_no_baselines(command, flags.evaluation.baselines);
  add_device(command, flags);
  add_count(command, "--ranks", flags.ranks, "Processes that share the images (default 1)",
            dist::most_ranks);
  add_threads(command, flags);
}

void add_embed(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("embed", "Write an encoder's output for each image, for NumPy");
  training::EmbedOptions& options = flags.embed;
  add_path(command, "--weights", options.weights, "FILE",
           "A run's folder, checkpoint or encoder, or torchvision's or timm's safetensors");
  add_name(command, "--model", options.model, training::model_names(),
           "The encoder, unless a run's says so itself");
  command.add_option("--data", options.data, "The images, as for `weft train`")
      ->option_text("NAME|PATH");
  add_path(command, "--out", options.out, "FILE.npy",
           "The rows; their images' names go to FILE.paths.txt");
  for (const char* name : {"--weights", "--data", "--out"}) command.get_option(name)->required();
  add_input(command, options, "the run's, or 224");
  add_range(command, options.value_range);
  add_device(command, flags);
  add_threads(command, flags);
}

void add_run(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("run", "Start a program as several ranks: weft run -n N PROGRAM [ARGS]");
  add_count(command, "-n,--ranks", flags.ranks, "The number of ranks on this machine",
            dist::most_ranks)
      ->required();
  add_threads(command, flags);
  add_choice(command, "--labels", flags.labels, {"auto", "all", "none"},
             "Which lines start with their rank");
  dist::LaunchOptions& launch = flags.launch;
  add_count(command, "--nodes", launch.nodes, "The number of machines (default 1)",
            dist::most_ranks);
  command.add_option("--node-rank", launch.node_rank, "This machine's number, from 0")
      ->transform(whole_number(0, dist::most_ranks))
      ->option_text("N");
  add_meeting_place(command, launch, "node 0");
  add_count(command, "--grace", launch.grace,
            "Seconds for ranks to end, on SIGTERM or Ctrl-C (default 30)", 86'400);
  command.add_flag("--elastic", flags.elastic, "Start DiLoCo's workers, which may come and go");
  command.option_defaults()->group(elastic_group);
  add_elastic(command, launch.elastic);
}

void add_check(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("check", "Prove on this machine that every split gives one gradient");
  add_name(command, "--method", flags.checked_method, training::method_names(),
           "One method, and not all");
  add_choice(command, "--device", flags.device, {"auto", "cpu", "cuda"}, "Where to compute");
}

void add_explain(CLI::App& app, RawFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("explain", "Show an expression's tape and its backward pass");
  command.footer(
      fmt::format("Give an expression, and a value for each of its variables:\n"
                  "  weft explain 'x*x*x + x*y' x=2 y=3\n"
                  "  weft explain 'sum(tanh(A @ v))' A=[[1,2],[3,4]] v=[0.5,-1]\n"
                  "  weft explain 'all_reduce(w*x)^2' w=1 x=1,3 --ranks 2\n"
                  "There are + - * / ^, @ for the matrix product, and: {}",
                  fmt::join(inspect::function_names(), " ")));
  add_count(command, "--order", flags.question.order, "2 for second derivatives too", 2);
  add_count(command, "--ranks", flags.ranks, "Processes, each with its own values (default 1)", 8);
  command.add_option("--html", flags.question.html, "Write a page that steps through backward")
      ->option_text("FILE");
}

void add_doctor(CLI::App& app, RawFlags& flags) {
  app.add_subcommand("doctor", "Show build options and library versions, and test each GPU")
      ->add_option("--cudnn-properties", flags.cudnn_properties,
                   "Write cuDNN's description of the first GPU to a new file")
      ->option_text("FILE");
}

}  // namespace

void add_commands(CLI::App& app, RawFlags& flags) {
  app.set_version_flag("--version", "weft " + version());
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  app.get_formatter()->column_width(28);
  add_train(app, flags);
  add_eval(app, flags);
  add_embed(app, flags);
  add_run(app, flags);
  add_check(app, flags);
  add_explain(app, flags);
  add_doctor(app, flags);
}

}  // namespace weft::tools
