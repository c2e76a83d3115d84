#include "training/run/run_log.h"

#include "io/text.h"
#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"
#include "training/model/encoders.h"

namespace weft::training {

using io::counted;

RunLog::RunLog(const RunFolder& folder, Summary initial, const std::optional<Summary>& saved)
    : summary(std::move(initial)),
      progress(total_steps(summary.options.settings, summary.images[0]),
               summary.options.settings.batch),
      folder_(folder),
      collapse_(summary.options.settings.batch) {
  roll_back(saved.value_or(summary));
  read_metrics(folder_.path() / metrics_file, summary.steps_done, [&](Metrics line) {
    if (line.contains("spread")) collapse_.observe(0, {line["spread"], line["effective_rank"]});
  });

  const Settings& settings = summary.options.settings;
  progress.print("Training '{}' with '{}' on {} of {}, without labels", settings.model,
                 settings.method, counted(summary.images[0], "image"),
                 io::printable(summary.options.data));
  progress.print("{} of {} images at {} × {} in {}, on {} of {}",
                 counted(total_steps(settings, summary.images[0]), "step"), settings.batch,
                 summary.images[3], summary.images[2], settings.dtype,
                 counted(summary.ranks, "rank"), counted(summary.threads, "thread"));
  if (!settings.teacher.empty())
    progress.print(
        "Teacher: {}{}, with features computed {}", io::printable(settings.teacher),
        settings.teacher_size ? fmt::format(" at {0} × {0}", *settings.teacher_size) : "",
        settings.teacher_features == "once" ? "once" : "at every step");
  if (settings.parallel == "diloco")
    progress.print("DiLoCo: a round every {}, with outer learning rate {} and momentum {}",
                   counted(settings.sync_every, "step"), settings.outer_lr,
                   settings.outer_momentum);
  progress.print("Device: {}\nFolder: {}", summary.device, folder_.path().string());
  for (const std::string& note : summary.notes) progress.print("Note: {}", note);
  if (saved) {
    progress.print("Resuming after step {}", summary.steps_done);
  } else if (summary.options.resume) {
    progress.print("There is no checkpoint to resume from, so this starts at step 1");
  }
  restore_best();
}

/// The file may be newer than the checkpoint from which the run resumes.
void RunLog::restore_best() {
  summary.best = best_encoder_in(folder_.path() / best_file);
  if (!summary.best || !summary.options.keep_best || summary.best->validation == summary.validation)
    return;
  progress.print("Note: The images have changed, so the next kNN score replaces {}.", best_file);
  summary.best.reset();
}

void RunLog::keep_if_best(nn::Sequential& encoder, std::int64_t step, double knn) {
  if (summary.best && summary.best->knn >= knn) return;
  const BestEncoder best{step, knn, summary.validation};
  folder_.save_best(stored_module(encoder), summary, best);
  summary.best = best;
  folder_.save(summary);
}

void RunLog::add_scores(std::vector<Score> scores) {
  summary.scores = std::move(scores);
  Metrics numbers;
  for (const Score& score : summary.scores) {
    numbers[fmt::format("scores/{}/knn", score.key)] = score.knn;
    numbers[fmt::format("scores/{}/linear", score.key)] = score.linear;
    numbers[fmt::format("scores/{}/few_label", score.key)] = score.few_label;
  }
  if (!numbers.empty()) metrics_->add_events(summary.steps_done, numbers);
}

void RunLog::add_step(const StepRecord& record) {
  const StepReport& report = *record.report;
  metrics_->add(record, summary.options.settings.batch);
  progress.show(report, record.seconds);
  print_rounds(record.rounds);
  summary.steps_done = report.step;
  summary.steps_skipped += report.skipped ? 1 : 0;
  summary.final_loss = report.loss;
  summary.train_seconds += record.seconds;
  summary.seconds["views"] += report.times.views;
  summary.seconds["forward"] += report.times.forward;
  summary.seconds["backward"] += report.times.backward;
  summary.seconds["update"] += report.times.update;
  for (const optim::Round& round : record.rounds) summary.seconds["rounds"] += round.seconds_waited;
  if (record.knn)
    progress.print("kNN after step {}: {:.2f}%{}", report.step, 100 * *record.knn,
                   summary.best && summary.best->step == report.step ? ", the best so far" : "");
  if (!report.embeddings) return;
  summary.embeddings = report.embeddings;
  if (const auto warning = collapse_.observe(report.step, *report.embeddings)) {
    progress.print("Warning: {}.", *warning);
    summary.warnings.push_back(*warning);
    folder_.save(summary);
  }
}

void RunLog::print_rounds(const std::vector<optim::Round>& rounds) {
  for (const optim::Round& round : rounds) {
    progress.erase_bar();
    progress.print("round {} after step {}: {} ({}), {:.2f} MB sent by each, waited {:.2f} s{}{}",
                   round.number, round.step, counted(std::ssize(round.members), "member"),
                   fmt::join(round.members, " "), static_cast<double>(round.bytes_sent) / 1e6,
                   round.seconds_waited,
                   round.left_out.empty() ? "" : "; not finite, and left out: ",
                   fmt::join(round.left_out, " "));
  }
}

void RunLog::roll_back(const Summary& saved) {
  summary.steps_done = saved.steps_done;
  summary.steps_skipped = saved.steps_skipped;
  summary.final_loss = saved.final_loss;
  summary.train_seconds = saved.train_seconds;
  summary.seconds = saved.seconds;
  summary.embeddings = saved.embeddings;
  summary.warnings = saved.warnings;
  summary.unreadable = saved.unreadable;
  folder_.save(summary);  // first, since summary.json is what marks the folder as a run's
  metrics_.emplace(folder_.path() / metrics_file, summary.steps_done);
}

void RunLog::add_unreadable(const std::vector<std::string>& warnings, const UnreadableImages& all) {
  constexpr std::int64_t most_shown = 50;
  for (const std::string& warning : warnings) {
    if (++unreadable_warnings_ <= most_shown) progress.warn(warning);
    if (unreadable_warnings_ == most_shown + 1)
      progress.warn("skipping more images, which summary.json will list");
  }
  summary.unreadable = all.known;
}

void RunLog::add_note(const std::string& sentence) {
  progress.warn(sentence);
  summary.notes.push_back(sentence);
}

void RunLog::end_training() {
  const auto images = static_cast<double>(summary.steps_done * summary.options.settings.batch);
  progress.print("Trained in {}, at {:.0f} images/s", clock_time(summary.train_seconds),
                 images / summary.train_seconds);
  if (summary.steps_skipped > 0)
    progress.print("Skipped {}, whose gradient was not finite",
                   counted(summary.steps_skipped, "step"));
  summary.collapsed = collapse_.is_collapsed();
  if (!summary.warnings.empty())
    progress.print("{}", summary.collapsed ? "Warning: the embeddings are still collapsed."
                                           : "The embeddings have spread out again.");
  if (!summary.best) return;
  summary.notes.push_back(fmt::format(
      "The best encoder is {}, from step {}. Its kNN score of {:.2f}% is on the validation images "
      "that selected it, and so is no test score. The final scores are the last encoder's.",
      best_file, summary.best->step, 100 * summary.best->knn));
  progress.print("{}", summary.notes.back());
}

void RunLog::save(nn::Sequential& encoder) {
  folder_.save(stored_module(encoder), summary);
  summary.status = "trained";
  folder_.save(summary);
}

void RunLog::end() {
  summary.status = "finished";
  folder_.save(summary);
  progress.print("");
  if (!summary.unreadable.empty())
    progress.print("Skipped {} that could not be read; summary.json lists them",
                   counted(std::ssize(summary.unreadable), "image"));
  progress.print("The encoder is in {}", (folder_.path() / encoder_file).string());
  if (summary.best)
    progress.print("The best encoder is in {}", (folder_.path() / best_file).string());
  if (summary.options.report)
    progress.print("The report is in {}", (folder_.path() / report_file).string());
}

void RunLog::end(const std::exception& error) {
  summary.status = dynamic_cast<const Stopped*>(&error) != nullptr ? "stopped" : "failed";
  summary.error = error.what();
  try {
    folder_.save(summary);
  } catch (const Error&) {  // for instance on a full disk, which `error` then reports
  }
}

}  // namespace weft::training
