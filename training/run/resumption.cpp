#include "training/run/resumption.h"

#include <fmt/ranges.h>

#include <set>

#include "tensor/fail.h"

namespace weft::training {
namespace {

/// They change no more than rounding, unless batch norms use each chunk's statistics.
const std::set<std::string> free_flags{
    "data",           "labels",       "label-column",   "split-column",     "test-split",
    "init",           "parallel",     "ranks",          "threads",          "evaluate",
    "baselines",      "report",       "knn-every",      "checkpoint-every", "keep-checkpoints",
    "anchor-on-host", "worker-ranks", "worker-parallel"};

std::string shown(const std::string& flag, const std::string& value) {
  return value.empty() ? "no --" + flag
                       : fmt::format("--{}{}{}", flag, flag.starts_with("set ") ? "=" : " ", value);
}

}  // namespace

Settings settings_to_resume(const Summary& run, const RunOptions& options, const RunData& data,
                            std::optional<int> ranks) {
  // What is left to its default is as it was.
  const Settings& before = run.options.settings;
  Summary now{options, {}};
  now.ranks = ranks.value_or(run.ranks);
  Settings& settings = now.options.settings;
  if (!settings.size) settings.size = before.size;
  if (settings.views.empty()) settings.views = before.views;
  if (settings.mean.empty()) settings.mean = before.mean;
  if (settings.deviation.empty()) settings.deviation = before.deviation;
  settings.options.insert(before.options.begin(), before.options.end());

  if ((before.parallel == "diloco") != (settings.parallel == "diloco")) {
    fail<InputError>(
        "cannot resume {}: it ran with --parallel {}, and {} is other mathematics; keep to that, "
        "or start a new run, with --init for its weights",
        options.out.string(), before.parallel, settings.parallel);
  }
  const auto stored = flags_of(run);
  std::map<std::string, std::string> was(stored.begin(), stored.end());
  std::vector<std::string> had;
  std::vector<std::string> has;
  bool can_extend = true;
  for (const auto& [flag, value] : flags_of(now)) {
    const bool cuts_chunks = flag == "micro-batch" || (flag == "ranks" && before.micro_batch);
    const bool is_free = cuts_chunks ? before.batch_norm == "global" : free_flags.contains(flag);
    const bool is_length = flag == "epochs" || flag == "steps";
    if (is_free || was[flag] == value || (is_length && options.extend)) continue;
    can_extend &= is_length;
    had.push_back(shown(flag, was[flag]));
    has.push_back(shown(flag, value));
  }
  const std::string found = data.fingerprint();
  if (had.empty() && !run.fingerprint.empty() && found != run.fingerprint) {
    // Without the list other images would be held out, some of them seen.
    can_extend = options.hold_out == 0 || !run.held_out.empty();
    if (options.extend && can_extend) return settings;
    const std::int64_t count = data.train.images.size();
    had.push_back(
        fmt::format("the {} images of {} ({})", run.images[0], run.options.data, run.fingerprint));
    has.push_back(fmt::format("the {} of {} ({}){}", count, options.data, found,
                              count == run.images[0] ? ", whose names or contents differ" : ""));
  }
  if (had.empty()) return settings;
  fail<InputError>(
      "cannot resume {}: it ran with {}, and would go on with {}; keep to those, or {}",
      options.out.string(), fmt::join(had, ", "), fmt::join(has, ", "),
      can_extend ? "add --extend, which keeps its heads and its optimizer's state"
                 : "start a new run, with --init for its weights");
}

}  // namespace weft::training
