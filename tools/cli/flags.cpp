#include "tools/cli/flags.h"

#include <fmt/format.h>
#include <weft/training/method.h>

#include <CLI/CLI.hpp>
#include <array>
#include <charconv>
#include <set>

#include "io/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/config_file.h"
#include "training/model/weights_source.h"
#include "training/run/run_folder.h"

namespace weft::tools {
namespace {

/// Where the program of `weft run` starts. Nothing from there on is ours to parse.
std::size_t start_of_program(const std::vector<std::string>& words, const CLI::App& command) {
  if (words.size() < 2 || words[1] != "run") return words.size();
  std::size_t place = 2;
  for (; place < words.size() && words[place].starts_with('-'); ++place) {
    if (words[place] == "--") return place + 1;
    const CLI::Option* option = command.get_option_no_throw(words[place]);
    if (option != nullptr && option->get_items_expected_min() > 0) ++place;
  }
  return std::min(place, words.size());
}

/// Takes the expression and the values out of the words of `weft explain`. CLI11 would take `-x*x`
/// for a flag, and `[1,2]` for two words.
void take_question(std::vector<std::string>& words, inspect::Question& question) {
  std::vector<std::string> flags;
  std::vector<std::string> rest;
  bool is_value_due = true;  // the first word is the command
  for (std::string& word : words) {
    const bool is_flag = word == "-h" || (word.starts_with("--") && word.size() > 2);
    const bool is_ours = !is_flag && !is_value_due;
    is_value_due = is_flag && word.find('=') == std::string::npos;
    if (word != "--") (is_ours ? rest : flags).push_back(std::move(word));
  }
  words = std::move(flags);
  if (rest.empty()) return;
  question.expression = rest.front();
  question.values = {rest.begin() + 1, rest.end()};
}

void refuse_what_the_job_sets(const CLI::App& command) {
  const std::set<std::string> own{"--join",     "--job",          "--config",  "--data",
                                  "--device",   "--tf32",         "--ranks",   "--threads",
                                  "--parallel", "--worker-ranks", "--restarts"};
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() > 0 && !own.contains(option->get_name()))
      throw InputError(fmt::format("{} has no effect with --join, which takes the job's settings",
                                   option->get_name()));
  }
}

void refuse_group(const CLI::App& command, const std::string& group, const char* needed) {
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() == group && option->count() > 0)
      throw InputError(fmt::format("{} has no effect without {}", option->get_name(), needed));
  }
}

void assign_option(training::Settings& settings, const std::string& text) {
  const std::size_t sign = text.find('=');
  const char* end = text.data() + text.size();
  if (sign != std::string::npos) {
    const auto [stop, error] =
        std::from_chars(&text[sign + 1], end, settings.options[text.substr(0, sign)]);
    if (error == std::errc() && stop == end) return;
  }
  throw InputError(
      fmt::format("--set {} gives no number; use NAME=X, as in temperature=0.1", text));
}

/// `origin` goes before an error's message.
void parse(CLI::App& app, const std::vector<std::string>& words, const std::string& origin = "") {
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success&) {
    throw;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    throw InputError(
        fmt::format("{}{}; see `weft {}--help`", origin,
                    unknown.empty() ? error.what() : "'" + unknown.front() + "' is unknown",
                    chosen.empty() ? "" : chosen.front()->get_name() + " "));
  }
}

/// The config file's words. A length on the command line wins over either kind in the file.
std::vector<std::string> words_of_config(const CLI::App& command, const std::string& path) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options())
    names.push_back(option->get_single_name());
  std::erase_if(names, [](const std::string& name) { return name == "help" || name == "config"; });
  std::vector<std::string> words = config_words(path, names);
  if (command.count("--epochs") + command.count("--steps") > 0)
    std::erase_if(words, [](const std::string& word) {
      return word.starts_with("--epochs=") || word.starts_with("--steps=");
    });
  return words;
}

/// Parses `weft train` anew, in layers: the method's defaults or the resumed run's settings, the
/// config file, and then the flags.
void parse_in_layers(CLI::App& app, const CLI::App& command, RawFlags& flags,
                     const std::vector<std::string>& words) {
  std::vector<std::string> all{"train"};
  if (command.count("--config") > 0) {
    for (std::string& word : words_of_config(command, flags.config)) all.push_back(std::move(word));
    parse(app, all, flags.config + ": ");
  }
  all.insert(all.end(), words.begin() + 1, words.end());
  parse(app, all);
  training::RunOptions& run = flags.run;
  training::Settings& settings = run.settings;
  const std::string init = settings.init;
  settings = training::defaults_for(settings.method);
  // A run that is resumed has its own model, and the file may be gone by then.
  if (!init.empty() && !(run.resume && training::holds_run(run.out))) {
    if (const std::optional<training::EncoderInfo> info = training::WeightsSource(init).info()) {
      if (!info->model.empty()) settings.model = info->model;
      settings.norm = info->norm;
    }
  }
  if (run.resume && !run.out.empty()) {
    const std::optional<training::RunOptions> stored = training::options_of_run(run.out);
    const auto is_given = [&](const char* flag) { return command.count(flag) > 0; };
    if (!stored &&
        std::ranges::none_of(std::array{"--data", "--method", "--epochs", "--steps"}, is_given))
      throw InputError(fmt::format(
          "{} holds no run to resume; to start one there, give its --data too", run.out.string()));
    run = stored.value_or(run);
    if (stored && settings.parallel == "diloco" && !dist::is_launched()) {
      flags.ranks = training::stored_summary(run.out).value().ranks;
      flags.launch.elastic.worker_ranks = settings.worker_ranks.value_or(1);
    }
  }
  parse(app, all);

  if (command.count("--join") > 0) {
    refuse_what_the_job_sets(command);
    settings.parallel = "diloco";
  }
  if (settings.parallel != "diloco") refuse_group(command, rounds_group, "--parallel diloco");
  if (command.count("--worker-ranks") > 0)
    settings.worker_ranks = flags.launch.elastic.worker_ranks;
  run.fit_batch = command.count("--batch") == 0;
  flags.names_data = command.count("--data") > 0;
  if (command.count("--epochs") > 0) settings.steps.reset();
  for (const std::string& text : flags.assignments) assign_option(settings, text);
  if (!flags.dtype.empty())
    settings.dtype = flags.dtype == "f64"    ? DType::f64
                     : flags.dtype == "bf16" ? DType::bf16
                                             : DType::f32;
  if (io::lowercase(run.data) == "fashion-mnist" && !std::filesystem::exists(run.data))
    run.data = "fashion-mnist";
}

}  // namespace

Flags parse_flags(const std::vector<std::string>& words) {
  RawFlags flags;
  CLI::App app("weft: deep learning in C++, with one gradient however the work is split", "weft");
  add_commands(app, flags);
  const CLI::App& train = *app.get_subcommand("train");
  const CLI::App& launch = *app.get_subcommand("run");

  const auto program = words.begin() + static_cast<std::ptrdiff_t>(start_of_program(words, launch));
  std::vector<std::string> own(words.begin() + 1, program);
  if (program != words.end() && own.back() == "--") own.pop_back();
  if (!own.empty() && own.front() == "explain") take_question(own, flags.question);
  try {
    parse(app, own);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  }
  if (app.get_subcommands().empty())
    throw InputError(
        "give a command: train, eval, embed, run, check, explain or doctor; see `weft --help`");
  flags.command = app.get_subcommands().front()->get_name();
  if (train) parse_in_layers(app, train, flags, own);
  if (!flags.elastic) refuse_group(launch, elastic_group, "--elastic");
  flags.launch.command = {program, words.end()};
  flags.launch.labels = flags.labels == "auto"  ? dist::Labels::automatic
                        : flags.labels == "all" ? dist::Labels::all
                                                : dist::Labels::none;
  return static_cast<Flags>(flags);
}

}  // namespace weft::tools
