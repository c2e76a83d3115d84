#include "training/run/run_log.h"

#include <fmt/ranges.h>

#include "io/text.h"
#include "tensor/fail.h"
#include "training/loop/encoders.h"

namespace weft::training {
namespace {

using io::counted;

Summary going_on(Summary now, const std::optional<Summary>& before) {
  if (!before) return now;
  now.steps_done = before->steps_done;
  now.steps_skipped = before->steps_skipped;
  now.final_loss = before->final_loss;
  now.train_seconds = before->train_seconds;
  now.seconds = before->seconds;
  now.embeddings = before->embeddings;
  now.warnings = before->warnings;
  now.unreadable = before->unreadable;
  return now;
}

}  // namespace

RunLog::RunLog(const RunFolder& folder, Summary summary, const std::optional<Summary>& notes,
               std::int64_t steps, Stopwatch clock)
    : folder_(folder),
      summary_(going_on(std::move(summary), notes)),
      watch_(summary_.options.settings.batch),
      progress_(stdout, steps, summary_.options.settings.batch),
      clock_(clock) {
  folder_.save(summary_);  // first, since it is what makes the folder a run's
  metrics_.emplace(folder_.path() / metrics_file, summary_.steps_done);
  read_metrics(folder_.path() / metrics_file, summary_.steps_done, [&](Metrics line) {
    if (line.contains("spread"))
      watch_.note({.step = 0,
                   .epoch = 0,
                   .loss = 0,
                   .grad_norm = 0,
                   .lr = 0,
                   .embeddings = {{line["spread"], line["effective_rank"]}}});
  });

  const Settings& settings = summary_.options.settings;
  put(stdout, "Training '{}' with '{}' on {} of {}, without labels\n", settings.model,
      settings.method, counted(summary_.images[0], "image"), io::printable(summary_.options.data));
  put(stdout, "{} of {} images at {} × {} in {}, on {} of {}\n", counted(steps, "step"),
      settings.batch, summary_.images[3], summary_.images[2], settings.dtype,
      counted(summary_.ranks, "rank"), counted(summary_.threads, "thread"));
  if (settings.parallel == "diloco")
    put(stdout, "DiLoCo: workers meet every {}, with outer rate {} and momentum {}\n",
        counted(settings.sync_every, "step"), settings.outer_lr, settings.outer_momentum);
  put(stdout, "Device: {}\nFolder: {}\n", summary_.device, folder_.path().string());
  for (const std::string& note : summary_.notes) put(stdout, "Note: {}\n", note);
  if (notes) {
    put(stdout, "Resuming after step {}\n", summary_.steps_done);
  } else if (summary_.options.resume) {
    put(stdout, "There is no checkpoint to resume from, so this starts at step 1\n");
  }
  std::fflush(stdout);
  spent("start");
}

void RunLog::step(const StepReport& report, double seconds, std::optional<double> knn,
                  const std::vector<optim::Round>& rounds) {
  metrics_->add(report, static_cast<double>(summary_.options.settings.batch) / seconds, knn,
                rounds);
  progress_.show(report, seconds);
  say(rounds);
  summary_.steps_done = report.step;
  summary_.steps_skipped += report.skipped ? 1 : 0;
  summary_.final_loss = report.loss;
  summary_.train_seconds += seconds;
  summary_.seconds["views"] += report.times.views;
  summary_.seconds["forward"] += report.times.forward;
  summary_.seconds["backward"] += report.times.backward;
  summary_.seconds["update"] += report.times.update;
  for (const optim::Round& round : rounds) summary_.seconds["rounds"] += round.seconds_waited;
  if (report.embeddings) summary_.embeddings = report.embeddings;
  if (knn) progress_.say(fmt::format("kNN after step {}: {:.2f}%", report.step, 100 * *knn));
  if (const std::optional<std::string> warning = watch_.note(report)) {
    progress_.say("Warning: " + *warning + ".");
    summary_.warnings.push_back(*warning);
    folder_.save(summary_);
  }
}

void RunLog::say(const std::vector<optim::Round>& rounds) {
  for (const optim::Round& round : rounds) {
    progress_.mention(fmt::format(
        "round {} after step {}: {} ({}), {:.2f} MB sent by each, waited {:.2f} s{}", round.number,
        round.step, counted(std::ssize(round.members), "member"), fmt::join(round.members, " "),
        static_cast<double>(round.bytes_sent) / 1e6, round.seconds_waited,
        round.left_out.empty()
            ? ""
            : fmt::format("; not finite, and left out: {}", fmt::join(round.left_out, " "))));
  }
}

void RunLog::go_back(const Summary& notes) {
  summary_ = going_on(std::move(summary_), notes);
  folder_.save(summary_);
  metrics_.emplace(folder_.path() / metrics_file, summary_.steps_done);
}

void RunLog::unreadable(const std::vector<std::string>& warnings, const UnreadableImages& all) {
  constexpr std::int64_t most_shown = 50;
  for (const std::string& warning : warnings) {
    if (++warned_ <= most_shown) progress_.warn(warning);
    if (warned_ == most_shown + 1)
      progress_.warn("skipping more images, which summary.json will list");
  }
  summary_.unreadable = all.known;
}

void RunLog::save(const io::Checkpoint& checkpoint) {
  folder_.save(checkpoint, summary_);
  folder_.save(summary_);
}

void RunLog::trained() {
  const auto images = static_cast<double>(summary_.steps_done * summary_.options.settings.batch);
  progress_.say(fmt::format("Trained in {}, at {:.0f} images/s", clock_time(summary_.train_seconds),
                            images / summary_.train_seconds));
  if (summary_.steps_skipped > 0)
    put(stdout, "Skipped {}, whose gradient was not finite\n",
        counted(summary_.steps_skipped, "step"));
  summary_.collapsed = watch_.is_collapsed();
  if (!summary_.warnings.empty())
    put(stdout, "{}\n",
        summary_.collapsed ? "Warning: the embeddings are still collapsed."
                           : "The embeddings have spread out again.");
}

void RunLog::save(nn::Sequential& encoder) {
  folder_.save(stored_module(encoder), summary_);
  spent("encoder");
  summary_.status = "trained";
  folder_.save(summary_);
}

void RunLog::scored(std::vector<Score> scores) {
  summary_.scores = std::move(scores);
  spent("scores");
}

void RunLog::note(const std::string& sentence) {
  progress_.warn(sentence);
  summary_.notes.push_back(sentence);
}

void RunLog::finished() {
  summary_.status = "finished";
  folder_.save(summary_);
  put(stdout, "\n");
  if (!summary_.unreadable.empty())
    put(stdout, "Skipped {} that could not be read; summary.json lists them\n",
        counted(std::ssize(summary_.unreadable), "image"));
  put(stdout, "The encoder is in {}\n", (folder_.path() / encoder_file).string());
  if (summary_.options.report)
    put(stdout, "The report is in {}\n", (folder_.path() / report_file).string());
}

void RunLog::ended(const std::exception& error) {
  summary_.status = dynamic_cast<const Stopped*>(&error) != nullptr ? "stopped" : "failed";
  summary_.error = error.what();
  try {
    folder_.save(summary_);
  } catch (const Error&) {  // as on a full disk, which `error` then tells of
  }
}

}  // namespace weft::training
