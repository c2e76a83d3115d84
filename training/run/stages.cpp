#include "training/run/stages.h"

#include <weft/dist/collectives.h>
#include <weft/tensor/threads.h>

#include <cstring>

#include "dist/collectives/long_timeout.h"
#include "tensor/fail.h"
#include "training/loop/recipe.h"
#include "training/report/report.h"

namespace weft::training {

Summary first_summary(const Setup& setup, const Settings& settings, Device device, int ranks) {
  Summary summary{setup.options,
                  shape_of(settings, setup.data.train.images),
                  setup.data.fingerprint(),
                  ranks,
                  threads(),
                  fmt::format("{} ({})", device, describe(device)),
                  setup.data.notes};
  summary.options.settings = settings;
  summary.options.settings.init = from_root(setup.options.settings.init);
  summary.held_out = setup.data.held_out;
  summary.rounds_to_bytes = setup.data.rounds_to_bytes;
  summary.init_fingerprint = setup.init_fingerprint;
  summary.options.data = from_root(setup.options.data);
  summary.options.labels.file = from_root(setup.options.labels.file);
  return summary;
}

UnreadableImages unreadable_in(const Summary& notes) {
  UnreadableImages images;
  images.known = notes.unreadable;
  std::erase_if(images.known, [](const auto& entry) { return has_vanished(entry.second); });
  return images;
}

void share_unreadable(const Scoring& scoring, RunLog* log) {
  const std::vector<std::string> warnings = scoring.unreadable.share(scoring.group);
  if (log != nullptr) log->unreadable(warnings, scoring.unreadable);
  if (!warnings.empty()) scoring.unreadable.check_few_vanished(scoring.data.train.images.size());
}

std::optional<double> knn_of_worker(const Trainer& trainer, const Scoring& scoring) try {
  return scoring.knn(trainer.encoder());
} catch (const Diverged&) {
  return std::nullopt;
}

void finish_run(const Trainer& trainer, const Scoring& scoring, const RunOptions& options,
                RunLog* log) {
  if (log != nullptr) log->trained();
  const dist::LongTimeout patience(scoring.group);
  nn::Sequential encoder = trainer.encoder();
  if (log != nullptr) log->save(encoder);
  if (options.evaluate && scoring.data.has_labels()) {
    std::vector<Score> scores;
    try {
      scoring.table(encoder, options.baselines,
                    {options.settings.init, log != nullptr ? log->summary().init_fingerprint : ""},
                    scores);
    } catch (const Error& error) {
      // Ranks can go on together only after what they have all seen.
      if (scoring.group.size() > 1 && dynamic_cast<const TooManyUnreadable*>(&error) == nullptr)
        throw;
      if (log != nullptr) log->note(fmt::format("Scoring stopped: {}.", error.what()));
    }
    if (log != nullptr) log->scored(std::move(scores));
  }
  std::optional<Gallery> gallery;
  if (log != nullptr && options.report)
    gallery = gallery_of(encoder, trainer.method().views, scoring);
  const std::vector<std::string> warnings = scoring.unreadable.share(scoring.group);
  if (log != nullptr) {
    log->unreadable(warnings, scoring.unreadable);
    if (gallery)
      io::write_atomically(log->folder() / report_file,
                           report_page(log->summary(), log->folder(), *gallery));
    log->finished();
  }
  dist::barrier(scoring.group);  // so that every rank returns to a finished folder
}

void fail_as_stopped(int signal, std::int64_t step, const std::filesystem::path& folder) {
  fail<Stopped>(
      "stopped by signal {} ({}) after step {}, which is saved; go on with `weft train --resume "
      "--out {}`",
      signal, strsignal(signal), step, folder.string());
}

}  // namespace weft::training
