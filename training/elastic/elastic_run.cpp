#include "dist/elastic/worker_supervisor.h"
#include "dist/launch/stop_signals.h"
#include "training/elastic/elastic.h"
#include "training/elastic/metrics_aggregator.h"
#include "training/elastic/worker_states.h"
#include "training/loop/recipe.h"
#include "training/run/stages.h"

namespace weft::training {
namespace {

/// A trainer of this process alone, which takes no step.
Trainer trainer_for(const RunData& data, Settings settings, Device device) {
  settings.device = device;
  return {dist::Workers(), data.train.images, std::move(settings)};
}

class ElasticRun final : public dist::CoordinatorCallbacks {
 public:
  ElasticRun(const Setup& setup, const dist::LaunchOptions& job, Stopwatch clock)
      : setup_(setup),
        venue_(dist::elastic_job_of(job)),
        settings_(trainer_for(setup.data, setup.settings, Device::cpu()).settings()),
        steps_(steps_of(settings_, setup.data.train.images.size())),
        scoring_{setup.data,
                 settings_,
                 shape_of(settings_, setup.data.train.images),
                 setup.settings.device ? *setup.settings.device : alone_.device(),
                 alone_,
                 unreadable_},
        first_(first_summary(setup, settings_, scoring_.device, job.ranks)) {
    first_.threads = dist::threads_per_rank(job);
    check_batch_for(settings_, std::max(job.ranks / venue_.worker_ranks, job.elastic.min_workers));
    dist::CoordinatorOptions rules = dist::coordinator_options_of(job);
    rules.max_workers =
        static_cast<int>(std::min<std::int64_t>(settings_.batch / 2, dist::most_ranks));
    rules.has_checkpoints = true;
    crew_.emplace(job, venue_);
    coordinator_.emplace(venue_, rules, crew_->names(), *this, to_json(first_));

    folder_.emplace(setup.options);
    std::optional<Summary> notes;
    if (const std::optional<io::Checkpoint> last = last_checkpoint()) {
      notes = summary_from(last->notes);
      unreadable_ = unreadable_in(*notes);
      saved_step_ = last->step;
    }
    log_.emplace(*folder_, first_, notes, steps_, clock);
  }

  void to_the_end() try {
    take_steps();
    settings_.init.clear();  // that file may be gone by now
    Trainer trainer = trainer_for(setup_.data, settings_, scoring_.device);
    trainer.resume(*std::exchange(final_, std::nullopt));
    finish_run(trainer, scoring_, setup_.options, &*log_);
  } catch (const std::exception& error) {
    log_->ended(error);
    throw;
  }

 private:
  void take_steps() {
    const dist::StopSignals signals;
    try {
      crew_->start();
      while (!final_) {
        signal_ = signals.received();
        crew_->poll(*this, /*may_restart=*/signal_ == 0);
        coordinator_->serve(crew_->alive());
        write_accounts(ledger_.settled_by(coordinator_->members()));
        ask_for_checkpoint();
      }
    } catch (const std::exception& error) {
      const bool is_input = coordinator_->members().empty() && crew_->has_status(2);
      crew_.reset();
      coordinator_->end(error.what());
      if (is_input && signal_ == 0) throw InputError(error.what());
      throw;
    }
    coordinator_->end("");
    coordinator_.reset();
    crew_.reset();
    log_->lap();
  }

  /// The workers are told a step that none should have reached yet. If one had, it is a later one.
  void ask_for_checkpoint() {
    if (signal_ != 0 && (coordinator_->members().empty() || coordinator_->is_paused())) stop();
    const bool is_due = setup_.options.checkpoint_every == 0 &&
                        since_checkpoint_.seconds() >= seconds_between_checkpoints;
    const bool is_asked =
        ordered_step_ > log_->summary().steps_done && is_stop_ordered_ == (signal_ != 0);
    if (is_asked || final_ || (signal_ == 0 && !is_due)) return;
    margin_ = ordered_step_ > 0 ? std::min(2 * margin_, steps_) : 3;
    ordered_step_ = ledger_.furthest() + margin_;
    is_stop_ordered_ = signal_ != 0;
    coordinator_->instruct({{"checkpoint", ordered_step_}, {"stop", is_stop_ordered_}});
  }

  [[noreturn]] void stop() {
    if (log_->summary().steps_done > saved_step_) go_back(last_checkpoint());
    fail_as_stopped(signal_, saved_step_, folder_->path());
  }

  void write_accounts(std::int64_t last) {
    while (const std::optional<Account> account = ledger_.take(last, coordinator_->members())) {
      if (account->report && account->step > log_->summary().steps_done) {
        log_->step(*account->report, account->seconds, account->knn, account->rounds);
        unreadable_.add(setup_.data.train.images, account->report->unreadable);
        if (unreadable_.has_news()) share_unreadable(scoring_, &*log_);
      } else {
        log_->say(account->rounds);
      }
      if (account->states.empty() || account->step != log_->summary().steps_done) continue;
      const io::Checkpoint checkpoint = checkpoint_of(account->states);
      save(checkpoint);
      if (checkpoint.step == steps_) final_ = checkpoint;
    }
  }

  void save(const io::Checkpoint& checkpoint) {
    log_->lap();
    log_->save(checkpoint);
    log_->spent("checkpoints");
    saved_step_ = checkpoint.step;
    since_checkpoint_.lap();
    if (signal_ != 0) stop();
    ordered_step_ = 0;
  }

  std::optional<io::Checkpoint> last_checkpoint() const {
    return io::load_last_checkpoint(folder_->path() / checkpoints_folder);
  }

  void go_back(const std::optional<io::Checkpoint>& checkpoint) {
    log_->go_back(checkpoint ? summary_from(checkpoint->notes) : first_);
    saved_step_ = log_->summary().steps_done;
  }

  // What the coordinator needs.

  void log(const std::string& line) override { log_->warn(line); }

  void on_report(int worker, const dist::Message& note) override {
    if (note.kind != "diverged") return ledger_.add(worker, note);
    write_accounts(ledger_.settled_by({worker}));
    throw Diverged(note.body);
  }

  void on_pause(const std::string& state) override {
    const io::Checkpoint checkpoint = checkpoint_of({dist::unpack(state)});
    write_accounts(checkpoint.step);
    save(checkpoint);
  }

  std::vector<std::string> stored_states() override {
    const std::optional<io::Checkpoint> last = last_checkpoint();
    if (const std::int64_t step = last ? last->step : 0; log_->summary().steps_done > step) {
      log(fmt::format("all workers were lost, so the run goes back to step {}", step));
      go_back(last);
    }
    ledger_ = MetricsAggregator(setup_.options.checkpoint_every);
    ordered_step_ = 0;
    std::vector<std::string> states;
    for (const NamedTensors& state :
         states_in(last ? *last : trainer_for(setup_.data, settings_, Device::cpu()).checkpoint()))
      states.push_back(dist::pack(state));
    return states;
  }

  const Setup& setup_;
  dist::ElasticJob venue_;
  Settings settings_;
  std::int64_t steps_;
  dist::Group alone_;
  UnreadableImages unreadable_;
  Scoring scoring_;
  Summary first_;
  std::optional<RunFolder> folder_;
  std::optional<RunLog> log_;
  std::optional<dist::WorkerSupervisor> crew_;
  std::optional<dist::Coordinator> coordinator_;

  MetricsAggregator ledger_;
  std::optional<io::Checkpoint> final_;
  std::int64_t saved_step_ = 0;
  Stopwatch since_checkpoint_;
  int signal_ = 0;
  std::int64_t ordered_step_ = 0;
  std::int64_t margin_ = 0;
  bool is_stop_ordered_ = false;
};

}  // namespace

void train_elastic(const RunOptions& options, const dist::LaunchOptions& job) {
  const Stopwatch clock;
  if (!options.timeline.empty())
    fail<InputError>("--timeline needs a fixed set of ranks; start them with `weft run -n N`");
  RunFolder::check(options);
  const Setup setup(options, job.ranks);
  if (setup.is_finished)
    return fmt::print("The run in {} has finished already\n", options.out.string());
  ElasticRun(setup, job, clock).to_the_end();
}

}  // namespace weft::training
