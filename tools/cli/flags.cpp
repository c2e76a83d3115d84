#include "tools/cli/flags.h"

#include <weft/training/method.h>

#include <array>

#include "io/text.h"
#include "tensor/fail.h"
#include "tools/cli/commands.h"
#include "tools/cli/config_file.h"
#include "tools/cli/foreign_options.h"
#include "training/model/weights.h"
#include "training/run/photo_defaults.h"
#include "training/run/run_folder.h"

namespace weft::tools {
namespace {

/// Removes `needs_data`, which is a key but no flag, from a config file's words.
void take_needs_data(Flags& flags, Words& config) {
  flags.needs_data = std::erase(config, "--needs-data=true") > 0;
  std::erase(config, "--needs-data=false");
  for (const std::string& word : config) {
    if (word.starts_with("--needs-data="))
      fail<InputError>("{}: 'needs_data' must be true or false", flags.config);
  }
}

/// If the command line gives `flag` another `value` than the config file does, this removes the
/// file's options that do not suit that value.
void drop_foreign_options(Flags& flags, Words& config, const std::string& flag,
                          const std::string& value,
                          bool (*is_foreign)(const std::string&, const std::string&)) {
  const auto is_same = [&](const std::string& word) {
    return io::lowercase(word) == flag + "=" + value;
  };
  if (!flags.given.contains(flag) || std::ranges::any_of(config, is_same)) return;
  constexpr std::string_view start = "--set=";
  Words kept;
  Words dropped;
  for (const std::string& word : config) {
    const std::string name =
        word.starts_with(start)
            ? word.substr(start.size(), word.find('=', start.size()) - start.size())
            : "";
    is_foreign(name, value) ? dropped.push_back(name) : kept.push_back(word);
  }
  config = std::move(kept);
  if (dropped.empty()) return;
  flags.notes.push_back(
      fmt::format("These options of {} do not apply to {} {}, and are left out: {}.", flags.config,
                  flag, value, fmt::join(dropped, ", ")));
}

/// The words of `weft train`, with those of its config file before its own flags.
Words with_config(Flags& flags, const Command& train, const Words& words) {
  Words keys;
  for (const auto* rows : {&train.flags, &train.mode_flags}) {
    for (const training::Setting& row : *rows) keys.push_back(row.flag.substr(2));
  }
  std::erase(keys, "config");
  keys.emplace_back("needs-data");
  Words all = config_words(flags.config, keys);
  take_needs_data(flags, all);
  const training::Settings& typed = flags.run.settings;
  drop_foreign_options(flags, all, "--model", typed.model, is_for_other_model);
  drop_foreign_options(flags, all, "--optimizer", typed.optimizer, is_for_other_optimizer);
  // A length on the command line overrides either kind of length in the file.
  if (flags.given.contains("--epochs") || flags.given.contains("--steps"))
    std::erase_if(all, [](const std::string& word) {
      return word.starts_with("--epochs=") || word.starts_with("--steps=");
    });
  all.insert(all.begin(), "train");
  parse(flags, all, flags.config + ": ");  // so that an error names the file
  all.insert(all.end(), words.begin() + 1, words.end());
  return all;
}

/// Replaces the parsed settings with the defaults that they select: those of the method and the
/// pretrained weights, or those of the run that is resumed.
void load_defaults(Flags& flags) {
  training::RunOptions& run = flags.run;
  training::Settings& settings = run.settings;
  const std::string init = settings.init;
  if (!settings.teacher.empty() && !flags.given.contains("--method")) settings.method = "distil";
  settings = training::defaults_for(settings.method);
  // A run that is resumed has its own model, and the file may be gone by then.
  if (!init.empty() && !(run.resume && training::holds_run(run.out))) {
    if (const std::optional<training::EncoderInfo> info = training::WeightsSource(init).info()) {
      settings.model = info->model;
      settings.norm = info->norm;
    }
  }
  if (!run.resume || run.out.empty()) return;
  const auto is_given = [&](const char* flag) { return flags.given.contains(flag); };
  if (const std::optional<training::Summary> stored = training::stored_summary(run.out)) {
    run = stored->options;
    if (settings.parallel == "diloco" && !dist::is_launched()) flags.ranks = stored->ranks;
  } else if (std::ranges::none_of(std::array{"--data", "--method", "--epochs", "--steps"},
                                  is_given)) {
    fail<InputError>("{} holds no run to resume; to start one there, give its --data too",
                     run.out.string());
  }
}

void refuse_settings_with_join(const Flags& flags) {
  const std::set<std::string> local{"--join",     "--job",          "--config",  "--data",
                                    "--device",   "--tf32",         "--ranks",   "--threads",
                                    "--parallel", "--worker-ranks", "--restarts"};
  for (const std::string& flag : flags.given) {
    if (!local.contains(flag))
      fail<InputError>("{} has no effect with --join, which takes the job's settings", flag);
  }
}

/// Each layer overrides the one before: the defaults, the config file, and the command line. The
/// last two select the defaults, so they are parsed both before and after those are loaded.
void resolve_train_flags(Flags& flags, const Command& train, Words words) {
  if (flags.given.contains("--config")) words = with_config(flags, train, words);
  parse(flags, words);
  load_defaults(flags);
  parse(flags, words);

  training::RunOptions& run = flags.run;
  if (flags.given.contains("--join")) {
    refuse_settings_with_join(flags);
    run.settings.parallel = "diloco";
  }
  flags.launch.elastic.worker_ranks = run.settings.worker_ranks.value_or(1);
  if (flags.needs_data && !flags.given.contains("--data") &&
      !(run.resume && training::holds_run(run.out)))
    fail<InputError>("{} does not say where its images are; give their folder as --data",
                     flags.config);
  for (const char* key : training::automatic_keys) {
    std::string flag = fmt::format("--{}", key);
    std::ranges::replace(flag, '_', '-');
    if (!flags.given.contains(flag)) run.automatic.insert(key);
  }
  if (flags.given.contains("--epochs")) run.settings.steps.reset();
  if (io::lowercase(run.data) == "fashion-mnist" && !std::filesystem::exists(run.data))
    run.data = "fashion-mnist";
}

void check_verify_flags(const Flags& flags) {
  if (!flags.verify) {
    if (flags.given.contains("--verify-steps"))
      throw InputError("--verify-steps has no effect without --verify");
    return;
  }
  if (flags.ranks < 2)
    throw InputError("--verify compares one rank with several; give -n 2 or more, such as -n 3");
  for (const char* flag :
       {"--elastic", "--nodes", "--node-rank", "--address", "--job", "--grace"}) {
    if (flags.given.contains(flag))
      fail<InputError>(
          "{} has no effect with --verify, which runs a few steps on this machine; leave it out",
          flag);
  }
}

}  // namespace

Flags parse_flags(const Words& words) {
  const Words own(words.begin() + 1, words.end());
  Flags flags;
  parse(flags, own);
  if (flags.command.empty()) return {};
  const std::vector<Command> all = commands(flags);
  const Command& command = *std::ranges::find(all, flags.command, &Command::name);
  flags.action = command.action;
  if (command.name == "train") resolve_train_flags(flags, command, own);

  const bool is_mode_on = flags.elastic || flags.run.settings.parallel == "diloco";
  for (const training::Setting& row : command.mode_flags) {
    if (!is_mode_on && flags.given.contains(row.flag))
      fail<InputError>("{} has no effect without {}", row.flag, command.mode);
  }
  check_verify_flags(flags);
  flags.launch.ranks = flags.ranks;
  flags.launch.threads = flags.threads;
  flags.launch.labels = flags.rank_labels == "auto"  ? dist::Labels::automatic
                        : flags.rank_labels == "all" ? dist::Labels::all
                                                     : dist::Labels::none;
  return flags;
}

}  // namespace weft::tools
