// `weft train`.
#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>
#include <weft/dist/timeline.h>
#include <weft/training/run.h>

#include "dist/collectives/long_timeout.h"
#include "dist/launch/stop_signals.h"
#include "tensor/fail.h"
#include "training/loop/recipe.h"
#include "training/run/stages.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

/// One rank's part in a run. Only rank 0 has the folder and the log.
class Run {
 public:
  Run(const Setup& setup, const dist::Group& group, Stopwatch clock)
      : options_(setup.options),
        data_(setup.data),
        group_(group),
        workers_(setup.settings.parallel == "diloco"
                     ? std::optional(dist::Workers(group, setup.settings.worker_ranks))
                     : std::nullopt),
        trainer_(workers_ ? Trainer(*workers_, data_.train.images, setup.settings)
                          : Trainer(data_.train.images, setup.settings, group)),
        scoring_{data_,
                 trainer_.settings(),
                 shape_of(trainer_.settings(), data_.train.images),
                 options_.settings.device ? *options_.settings.device : group.device(),
                 group_,
                 unreadable_} {
    const Summary summary =
        first_summary(setup, trainer_.settings(), scoring_.device, group.size());
    check_all_see(summary.fingerprint, "images; give each machine the same data");
    if (group.rank() == 0) folder_.emplace(options_);
    const std::optional<Summary> notes = options_.resume ? resume() : std::nullopt;
    if (folder_) log_.emplace(*folder_, summary, notes, trainer_.steps(), clock);
    dist::barrier(group_);
  }

  void to_the_end() try {
    take_steps();
    finish_run(trainer_, scoring_, options_, log());
  } catch (const std::exception& error) {
    if (log_) log_->ended(error);
    throw;
  }

 private:
  RunLog* log() { return log_ ? &*log_ : nullptr; }

  void check_all_see(const std::string& text, const char* what) const {
    const auto all = dist::all_gather(tensor<std::int64_t>({io::checksum(text)}), group_)
                         .to_vector<std::int64_t>();
    const auto other = std::ranges::find_if(all, [&](std::int64_t sum) { return sum != all[0]; });
    if (other != all.end())
      fail<InputError>("ranks 0 and {} see different {}", other - all.begin(), what);
  }

  std::optional<Summary> resume() {
    dist::barrier(group_);  // rank 0 now holds the folder
    const std::optional<io::Checkpoint> last =
        io::load_last_checkpoint(options_.out / checkpoints_folder);
    check_all_see(last ? last->notes : "",
                  "checkpoints; to resume, every machine needs the run's folder");
    if (!last) return std::nullopt;
    trainer_.resume(*last);
    const Summary notes = summary_from(last->notes);
    unreadable_ = unreadable_in(notes);
    return notes;
  }

  std::int64_t timed_step() const {
    return options_.timeline.empty() ? 0 : std::min<std::int64_t>(10, trainer_.steps());
  }
  std::int64_t knn_every() const { return data_.has_labels() ? options_.knn_every : 0; }
  bool is_at(std::int64_t every) const { return every > 0 && trainer_.steps_done() % every == 0; }

  /// The steps until something else is due, and at most `most`.
  std::int64_t steps_ahead(std::int64_t most) const {
    const std::int64_t done = trainer_.steps_done();
    for (const std::int64_t every : {knn_every(), options_.checkpoint_every}) {
      if (every > 0) most = std::min(most, every - done % every);
    }
    for (const std::int64_t step :
         {timed_step() - 1, timed_step(), done + trainer_.steps_alone()}) {
      if (step > done) most = std::min(most, step - done);
    }
    return most;
  }

  /// Returns the time that the last one took.
  double take(std::int64_t steps) {
    const std::int64_t end = trainer_.steps_done() + steps;
    std::optional<dist::Timeline> timeline;
    if (end == timed_step()) timeline.emplace(group_, dist::TimelineOptions{.wait_for_gpu = true});
    StepReport last{};
    double seconds = 0;
    trainer_.run(steps, [&](const StepReport& report) {
      unreadable_.add(data_.train.images, report.unreadable);
      last = report;
      seconds = log_ ? log_->lap() : 0;
      if (log_ && report.step < end) log_->step(report, seconds);
    });
    if (log_ && workers_) seconds += log_->lap();
    if (timeline) timeline->save(options_.timeline);
    if (timeline && log_) log_->say(fmt::format("Step {}, by op:\n{}", end, timeline->table()));
    std::optional<double> knn;
    if (is_at(knn_every())) {
      const dist::LongTimeout patience(group_);
      knn = workers_ ? knn_of_worker(trainer_, {data_, scoring_.settings, scoring_.shape,
                                                scoring_.device, workers_->group(), unreadable_})
                     : scoring_.knn(trainer_.encoder());
      if (workers_) dist::barrier(group_);
      if (log_) log_->spent("scores");
    }
    if (log_) log_->step(last, seconds, knn, trainer_.rounds());
    return seconds;
  }

  void take_steps() {
    const dist::StopSignals signals;
    Stopwatch since_checkpoint;
    if (trainer_.is_done())
      save_checkpoint();  // the last save may have been cut off as it tidied up
    for (std::int64_t stride = 1; !trainer_.is_done();) {
      const double seconds = take(steps_ahead(stride));
      const bool must_save = is_at(options_.checkpoint_every) || trainer_.is_done();
      if (workers_ && !must_save && !is_at(trainer_.settings().sync_every)) continue;
      // Signals, clocks and files differ between ranks, so they agree on what to do next. That
      // leaves a GPU idle, so there it happens only about twice a second.
      const bool is_due = options_.checkpoint_every == 0 &&
                          since_checkpoint.seconds() >= seconds_between_checkpoints;
      const auto wanted =
          log_ && !scoring_.device.is_cpu() ? std::clamp(0.5 / seconds, 1.0, 200.0) : 1;
      const Tensor own = tensor<double>({static_cast<double>(signals.received()), is_due ? 1.0 : 0,
                                         unreadable_.has_news() ? 1.0 : 0, wanted});
      const auto all = dist::all_reduce(own, group_, dist::Reduction::max).to_vector<double>();
      const auto signal = static_cast<int>(all[0]);
      stride = static_cast<std::int64_t>(all[3]);

      if (all[2] > 0) share_unreadable(scoring_, log());
      if (signal != 0 || all[1] > 0 || must_save) {
        save_checkpoint();
        since_checkpoint.lap();
      }
      stop_if(signal);
    }
    const Tensor during_last_save = tensor<std::int64_t>({signals.received()});
    stop_if(dist::all_reduce(during_last_save, group_, dist::Reduction::max).item<int>());
  }

  void stop_if(int signal) const {
    if (signal != 0)
      fail_as_stopped(signal, trainer_.steps_done(), folder_ ? folder_->path() : options_.out);
  }

  void save_checkpoint() {
    const dist::LongTimeout patience(group_);
    const io::Checkpoint checkpoint = trainer_.checkpoint();
    if (log_) log_->save(checkpoint);
    dist::barrier(group_);
    if (log_) log_->spent("checkpoints");
  }

  const RunOptions& options_;
  const RunData& data_;
  const dist::Group& group_;
  std::optional<dist::Workers> workers_;
  Trainer trainer_;
  UnreadableImages unreadable_;
  Scoring scoring_;
  std::optional<RunFolder> folder_;
  std::optional<RunLog> log_;
};

}  // namespace

std::optional<RunOptions> options_of_run(const fs::path& folder) {
  std::optional<Summary> run = stored_summary(folder);
  if (run) run->options.out = folder;
  return run ? std::optional(run->options) : std::nullopt;
}

void check_run(const RunOptions& options) {
  RunFolder::check(options);
  if (const Setup setup(options); !setup.is_finished) setup.checked_views();
}

void train(const RunOptions& options, const dist::Group& group) {
  const Stopwatch clock;
  std::optional<dist::LongTimeout> patience(group);  // machines may be slow to list their files
  if (group.rank() == 0) RunFolder::check(options);
  const Setup setup(options, group.size());
  if (setup.is_finished) {
    if (group.rank() == 0) fmt::print("The run in {} has finished already\n", options.out.string());
    return;
  }
  Run run(setup, group, clock);
  patience.reset();
  run.to_the_end();
}

}  // namespace weft::training
