#include "training/loop/run_loop.h"

#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>
#include <weft/dist/timeline.h>

#include <cstring>

#include "dist/collectives/long_timeout.h"
#include "dist/launch/stop_signals.h"
#include "tensor/fail.h"
#include "training/loop/frozen_teacher.h"
#include "training/loop/resolve_settings.h"
#include "training/report/report.h"

namespace weft::training {
namespace {

void check_ranks_agree(const std::string& text, const dist::Group& group, const char* what) {
  const auto all =
      dist::all_gather(tensor<std::int64_t>({io::checksum(text)}), group).to_vector<std::int64_t>();
  const auto other = std::ranges::find_if(all, [&](std::int64_t sum) { return sum != all[0]; });
  if (other != all.end())
    fail<InputError>("ranks 0 and {} see different {}", other - all.begin(), what);
}

/// A run's own fingerprint reads only a few files, and would miss that another was replaced.
std::uint32_t checksum_of_sizes_and_times(const datasets::Images& images) {
  std::uint32_t sum = 0;
  std::error_code ignored;
  for (std::int64_t i = 0; !images.pixels().defined() && i < images.size(); ++i) {
    const auto written = std::filesystem::last_write_time(images.name(i), ignored);
    sum = io::checksum(fmt::format("{} {},", std::filesystem::file_size(images.name(i), ignored),
                                   written.time_since_epoch().count()),
                       sum);
  }
  return sum;
}

std::string key_of_features(const Summary& summary, const datasets::Images& images) {
  return fmt::format("{}; {}, files {:08x}, range [{}]", summary.teacher_fingerprint,
                     summary.fingerprint, checksum_of_sizes_and_times(images),
                     fmt::join(summary.options.value_range, ","));
}

}  // namespace

void Run::open(const Summary& summary, const std::function<void(const io::Checkpoint&)>& restore) {
  check_ranks_agree(summary.fingerprint, group, "images; give each machine the same data");
  if (!settings.teacher.empty())
    check_ranks_agree(summary.teacher_fingerprint, group, "teachers; give each machine the same");
  if (group.rank() == 0) folder.emplace(options);
  std::optional<Summary> saved;
  if (options.resume) {
    dist::barrier(group);  // rank 0 now holds the folder
    const auto last = io::load_last_checkpoint(options.out / checkpoints_folder);
    check_ranks_agree(last ? last->notes : "", group,
                      "checkpoints; to resume, every machine needs the run's folder");
    if (last) {
      restore(*last);
      saved = summary_from(last->notes);
      unreadable.restore(saved->unreadable);
    }
  }
  if (folder) log.emplace(*folder, summary, saved);
  spent("start");
  dist::barrier(group);
  since_checkpoint.lap();
}

void Run::cache_teacher(const Trainer& trainer) {
  detail::FrozenTeacher* teacher = detail::FrozenTeacher::of(trainer);
  if (teacher == nullptr || !teacher->needs_cache() || trainer.is_done()) return;
  const dist::StopSignals signals;
  const datasets::Images& images = data.train.images;
  std::optional<std::int64_t> found;  // the rows that the file had already
  Stopwatch since_shown;
  const auto progress = [&](std::int64_t done, const std::vector<datasets::Unreadable>& skipped) {
    unreadable.add(images, skipped);
    const auto all = max_over_ranks({signals.received(), unreadable.has_unshared() ? 1 : 0});
    if (all[1] != 0) share_unreadable();
    if (all[0] != 0) stop(static_cast<int>(all[0]), trainer.steps_done());
    if (!found) found = done;
    if (!log || done == 0) return;
    if (done == *found) {
      log->progress.print("The teacher's features: {}/{} are saved already", done, images.size());
    } else if (done == images.size()) {
      log->progress.print("The teacher's features took {}", clock_time(clock.seconds()));
    } else if (since_shown.seconds() >= 10) {
      since_shown.lap();
      const double rate = static_cast<double>(done - *found) / clock.seconds();
      log->progress.print("The teacher's features: {}/{}  {:.0f} images/s  {} left", done,
                          images.size(), rate,
                          clock_time(static_cast<double>(images.size() - done) / rate));
    }
  };
  teacher->cache(folder ? folder->path() / features_file : "",
                 log ? key_of_features(log->summary, images) : "", progress);
  spent("teacher");
  since_checkpoint.lap();
  if (const auto signal = max_over_ranks({signals.received()})[0]; signal != 0)
    stop(static_cast<int>(signal), trainer.steps_done());
}

void Run::take_steps(Trainer& trainer, const dist::Group& model_group, Strategy& strategy) {
  const dist::StopSignals signals;
  const std::int64_t knn_every = steps_between_scores();
  const std::int64_t profiled_step =
      options.timeline.empty() ? 0 : std::min<std::int64_t>(10, trainer.steps());
  const auto is_due = [&](std::int64_t every) {
    return every > 0 && trainer.steps_done() % every == 0;
  };
  const auto save_checkpoint = [&] {
    const dist::LongTimeout timeout(group);
    strategy.save(trainer.checkpoint());
    spent("checkpoints");
  };

  // A run that resumes at its end saves again, since that save may have been interrupted.
  if (trainer.is_done()) save_checkpoint();
  Decision decision;
  while (!trainer.is_done() && decision.signal == 0) {
    // The interval ends at the first step after which something is due.
    const std::int64_t done = trainer.steps_done();
    std::int64_t end = done + std::min(decision.stride, trainer.steps_alone());
    for (const std::int64_t every : {knn_every, options.checkpoint_every}) {
      if (every > 0) end = std::min(end, done + every - done % every);
    }
    if (done < profiled_step) end = std::min(end, std::max(profiled_step - 1, done + 1));

    std::optional<dist::Timeline> timeline;
    if (end == profiled_step) timeline.emplace(group, dist::TimelineOptions{.wait_for_gpu = true});
    StepRecord record;
    trainer.run(end - done, [&](const StepReport& report) {
      record = {report.step, report, clock.lap()};
      strategy.log_step(record, report.step == end);
    });
    // An elastic worker that has caught up with the others is at a step that it did not take.
    if (record.step != trainer.steps_done()) record = {trainer.steps_done()};
    record.seconds += clock.lap();
    record.rounds = trainer.rounds();
    if (timeline) timeline->save(options.timeline);
    if (timeline && log) log->progress.print("Step {}, by op:\n{}", end, timeline->table());
    timeline.reset();

    if (is_due(knn_every) || (options.keep_best && trainer.is_done()))
      record.knn = score_now(trainer, model_group);
    strategy.log_interval(record);

    // A GPU is idle while the ranks agree, so there an interval lasts about half a second.
    const double stride = device().is_cpu() ? 1 : std::clamp(0.5 / record.seconds, 1.0, 200.0);
    decision = strategy.agree({is_due(options.checkpoint_every) || trainer.is_done(),
                               signals.received(), static_cast<std::int64_t>(stride)});
    if (decision.saves) save_checkpoint();
  }
  strategy.end(std::max(decision.signal, signals.received()));
}

void Run::finish(const Trainer& trainer) {
  if (log) log->end_training();
  const dist::LongTimeout timeout(group);
  nn::Sequential encoder = trainer.encoder();
  if (log) log->save(encoder);
  spent("encoder");

  if (options.evaluate && data.has_labels()) {
    std::vector<Score> scores;
    try {
      scorer(group).table(encoder, options.baselines, options.settings.init,
                          log ? log->summary.init_fingerprint : "", scores);
    } catch (const Error& error) {
      // The ranks can continue together only after an error that all of them have seen.
      if (group.size() > 1 && dynamic_cast<const TooManyUnreadable*>(&error) == nullptr) throw;
      if (log) log->add_note(fmt::format("Scoring stopped: {}.", error.what()));
    }
    if (log) log->add_scores(std::move(scores));
    spent("scores");
  }

  // The gallery may find more unreadable images, which the report must list.
  PageData gallery;
  if (log && options.report) gallery = gallery_of(encoder, trainer.method().views, scorer(group));
  const std::vector<std::string> warnings = unreadable.share(group);
  if (log) log->add_unreadable(warnings, unreadable);
  if (log && options.report) write_report(log->summary, folder->path(), std::move(gallery));
  if (log) log->end();
  dist::barrier(group);  // so that every rank returns to a finished folder
}

void Run::recording_errors(const std::function<void()>& stages) try {
  stages();
} catch (const std::exception& error) {
  if (log) log->end(error);
  throw;
}

Device Run::device() const {
  return options.settings.device ? *options.settings.device : group.device();
}

Scorer Run::scorer(const dist::Group& ranks) {
  return {data, settings, input_shape(settings, data.train.images), device(), ranks, unreadable};
}

std::vector<std::int64_t> Run::max_over_ranks(const std::vector<std::int64_t>& own) const {
  return dist::all_reduce(tensor(own), group, dist::Reduction::max).to_vector<std::int64_t>();
}

void Run::share_unreadable() {
  const std::vector<std::string> warnings = unreadable.share(group);
  if (log) log->add_unreadable(warnings, unreadable);
  if (!warnings.empty()) unreadable.check_few_vanished(data.train.images.size());
}

std::int64_t Run::steps_between_scores() const {
  if (!data.has_labels()) return 0;
  const bool is_by_epoch = options.keep_best && options.knn_every == 0;
  return is_by_epoch ? data.train.images.size() / settings.batch : options.knn_every;
}

std::optional<double> Run::score_now(const Trainer& trainer, const dist::Group& model_group) {
  const dist::LongTimeout timeout(group);
  std::optional<double> knn;
  try {
    nn::Sequential encoder = trainer.encoder();
    knn = scorer(model_group).knn(encoder);
    if (log && knn && options.keep_best) log->keep_if_best(encoder, trainer.steps_done(), *knn);
  } catch (const Diverged&) {
    if (settings.parallel != "diloco") throw;  // a worker may recover in its next round
  }
  dist::barrier(group);
  spent("scores");
  return knn;
}

bool Run::is_checkpoint_due() const {
  return options.checkpoint_every == 0 && since_checkpoint.seconds() >= 600;
}

void Run::save(const io::Checkpoint& checkpoint) {
  if (log) folder->save(checkpoint, log->summary);
  dist::barrier(group);
  since_checkpoint.lap();
}

void Run::stop(int signal, std::int64_t saved_step) const {
  fail<Stopped>(
      "stopped by signal {} ({}) after step {}, which is saved; continue with `weft train --resume "
      "--out {}`",
      signal, strsignal(signal), saved_step, (folder ? folder->path() : options.out).string());
}

void Run::spent(const char* activity) {
  const double seconds = clock.lap();
  if (log) log->summary.seconds[activity] += seconds;
}

}  // namespace weft::training
