#include "training/run/resumption.h"

#include "tensor/fail.h"
#include "training/run/settings_table.h"

namespace weft::training {
namespace {

std::string shown(const std::string& flag, const std::string& value) {
  return value.empty() ? "no --" + flag
                       : fmt::format("--{}{}{}", flag, flag.starts_with("set ") ? "=" : " ", value);
}

}  // namespace

Settings settings_to_resume(const Summary& run, const RunOptions& options, const RunData& data,
                            std::optional<int> ranks) {
  const Settings& before = run.options.settings;
  Summary now{options, {}};
  now.ranks = ranks.value_or(run.ranks);
  Settings& settings = now.options.settings;
  if ((before.parallel == "diloco") != (settings.parallel == "diloco")) {
    fail<InputError>(
        "cannot resume {}: it ran with --parallel {}, and {} is a different algorithm; keep to "
        "that, or start a new run, with --init for its weights",
        options.out.string(), before.parallel, settings.parallel);
  }

  // The number of ranks decides where micro-batches begin and end.
  std::map<std::string, OnResume> rules{
      {"ranks", before.micro_batch ? OnResume::chunking : OnResume::any},
      {"threads", OnResume::any}};
  RunOptions stored = run.options;
  const std::vector<Setting> stored_rows = stored_settings(stored);
  for (Setting& row : stored_settings(now.options)) {
    const auto inherit = [&]<class T>(T* field) {
      if (*field == T())
        *field = *std::get<T*>(std::ranges::find(stored_rows, row.key, &Setting::key)->field);
    };
    if (row.on_resume == OnResume::inherited) std::visit(inherit, row.field);
    std::ranges::replace(row.key, '_', '-');
    rules[row.key] = row.on_resume;
  }
  settings.options.insert(before.options.begin(), before.options.end());

  const auto stored_flags = flags_of(run);
  std::map<std::string, std::string> was(stored_flags.begin(), stored_flags.end());
  std::vector<std::string> had;
  std::vector<std::string> has;
  bool can_extend = true;
  for (const auto& [flag, value] : flags_of(now)) {
    const OnResume rule = rules.at(flag.starts_with("set ") ? "options" : flag);
    const bool may_change = rule == OnResume::any || (rule == OnResume::length && options.extend) ||
                            (rule == OnResume::chunking && before.batch_norm == "global");
    if (may_change || was[flag] == value) continue;
    can_extend &= rule == OnResume::length;
    had.push_back(shown(flag, was[flag]));
    has.push_back(shown(flag, value));
  }
  const std::string found = data.fingerprint();
  if (had.empty() && found != run.fingerprint) {
    // Without the list of held-out files, images that the run trained on could now be held out.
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
      "cannot resume {}: it ran with {}, and would resume with {}; keep to those, or {}",
      options.out.string(), fmt::join(had, ", "), fmt::join(has, ", "),
      can_extend ? "add --extend, which keeps its heads and its optimizer's state"
                 : "start a new run, with --init for its weights");
}

}  // namespace weft::training
