// The launcher of elastic DiLoCo workers. It opens and finishes the run, and in between it logs and
// saves what the workers send.
#include "dist/elastic/worker_supervisor.h"
#include "dist/launch/stop_signals.h"
#include "tensor/fail.h"
#include "training/elastic/elastic.h"
#include "training/elastic/metrics_aggregator.h"
#include "training/loop/resolve_settings.h"
#include "training/loop/run_loop.h"
#include "training/loop/worker_states.h"
#include "training/run/prepared_run.h"

namespace weft::training {
namespace {

/// A trainer for this process alone, which takes no step.
Trainer idle_trainer(const RunData& data, Settings settings, Device device) {
  settings.device = device;
  return {dist::Workers(), data.train.images, std::move(settings)};
}

class Launcher final : public dist::CoordinatorCallbacks {
 public:
  /// Options that cannot be used are refused before the run's folder is made.
  Launcher(Run& run, Summary initial, const dist::LaunchOptions& job,
           const dist::ElasticJob& elastic)
      : run_(run),
        initial_(std::move(initial)),
        steps_(total_steps(run.settings, run.data.train.images.size())) {
    initial_.threads = dist::threads_per_rank(job);
    check_batch_for(run.settings,
                    std::max(job.ranks / elastic.worker_ranks, job.elastic.min_workers));
    dist::CoordinatorOptions rules = dist::coordinator_options_of(job);
    rules.max_workers =
        static_cast<int>(std::min<std::int64_t>(run.settings.batch / 2, dist::most_ranks));
    rules.has_checkpoints = true;
    supervisor_.emplace(job, elastic);
    coordinator_.emplace(elastic, rules, supervisor_->names(), *this, to_json(initial_));
    run.open(initial_, [&](const io::Checkpoint& last) { saved_step_ = last.step; });
  }

  /// Runs the workers, and returns the checkpoint of the last step.
  io::Checkpoint supervise() {
    const dist::StopSignals signals;
    try {
      supervisor_->start();
      while (!final_) {
        signal_ = signals.received();
        supervisor_->poll(*this, /*may_restart=*/signal_ == 0);
        coordinator_->serve(supervisor_->alive());
        log_steps_up_to(aggregator_.last_complete(coordinator_->members()));
        order_checkpoint();
      }
    } catch (const std::exception& error) {
      const bool is_input = coordinator_->members().empty() && supervisor_->has_status(2);
      supervisor_.reset();
      coordinator_->end(error.what());
      if (is_input && signal_ == 0) throw InputError(error.what());
      throw;
    }
    coordinator_->end("");
    coordinator_.reset();
    supervisor_.reset();
    run_.clock.lap();
    return *std::exchange(final_, std::nullopt);
  }

 private:
  std::int64_t logged_step() const { return run_.log->summary.steps_done; }

  /// Names a step that no worker should have reached yet, and a later one if some worker had.
  void order_checkpoint() {
    if (signal_ != 0 && (coordinator_->members().empty() || coordinator_->is_paused())) stop();
    const bool is_pending = ordered_step_ > logged_step() && is_stop_ordered_ == (signal_ != 0);
    if (is_pending || final_ || (signal_ == 0 && !run_.is_checkpoint_due())) return;
    margin_ = ordered_step_ > 0 ? std::min(2 * margin_, steps_) : 3;
    ordered_step_ = aggregator_.furthest() + margin_;
    is_stop_ordered_ = signal_ != 0;
    coordinator_->instruct({{"checkpoint", ordered_step_}, {"stop", is_stop_ordered_}});
  }

  [[noreturn]] void stop() {
    if (logged_step() > saved_step_) roll_back(last_checkpoint());
    run_.stop(signal_, saved_step_);
  }

  void log_steps_up_to(std::int64_t last) {
    while (const auto step = aggregator_.take(last, coordinator_->members())) {
      const auto& [record, states] = *step;
      if (record.report && record.step > logged_step()) {
        run_.log->add_step(record);
        run_.unreadable.add(run_.data.train.images, record.report->unreadable);
        if (run_.unreadable.has_unshared()) run_.share_unreadable();
      } else {
        run_.log->print_rounds(record.rounds);
      }
      if (states.empty() || record.step != logged_step()) continue;
      const io::Checkpoint checkpoint = checkpoint_of(states);
      save_checkpoint(checkpoint);
      if (checkpoint.step == steps_) final_ = checkpoint;
    }
  }

  void save_checkpoint(const io::Checkpoint& checkpoint) {
    run_.clock.lap();
    run_.save(checkpoint);
    run_.spent("checkpoints");
    saved_step_ = checkpoint.step;
    if (signal_ != 0) stop();
    ordered_step_ = 0;
  }

  std::optional<io::Checkpoint> last_checkpoint() const {
    return io::load_last_checkpoint(run_.folder->path() / checkpoints_folder);
  }

  void roll_back(const std::optional<io::Checkpoint>& checkpoint) {
    run_.log->roll_back(checkpoint ? summary_from(checkpoint->notes) : initial_);
    saved_step_ = logged_step();
  }

  // The coordinator calls these.

  void log(const std::string& line) override { run_.log->progress.warn(line); }

  void on_report(int worker, const dist::Message& message) override {
    if (message.kind != "diverged") return aggregator_.add(worker, message);
    log_steps_up_to(aggregator_.last_complete({worker}));
    throw Diverged(message.body);
  }

  void on_pause(const std::string& state) override {
    const io::Checkpoint checkpoint = checkpoint_of({dist::unpack(state)});
    log_steps_up_to(checkpoint.step);
    save_checkpoint(checkpoint);
  }

  std::vector<std::string> stored_states() override {
    std::optional<io::Checkpoint> last = last_checkpoint();
    if (const std::int64_t step = last ? last->step : 0; logged_step() > step) {
      log(fmt::format("all workers were lost, so the run goes back to step {}", step));
      roll_back(last);
    }
    aggregator_ = MetricsAggregator(run_.options.checkpoint_every);
    ordered_step_ = 0;
    if (!last) last = idle_trainer(run_.data, run_.settings, Device::cpu()).checkpoint();
    std::vector<std::string> states;
    for (const NamedTensors& state : states_in(*last)) states.push_back(dist::pack(state));
    return states;
  }

  Run& run_;
  Summary initial_;
  std::int64_t steps_;
  std::optional<dist::WorkerSupervisor> supervisor_;
  std::optional<dist::Coordinator> coordinator_;
  MetricsAggregator aggregator_;
  std::optional<io::Checkpoint> final_;
  std::int64_t saved_step_ = 0;
  int signal_ = 0;
  std::int64_t ordered_step_ = 0;
  std::int64_t margin_ = 0;  // from the furthest worker's step to the ordered one
  bool is_stop_ordered_ = false;
};

}  // namespace

void train_elastic(const RunOptions& options, const dist::LaunchOptions& job) {
  const Stopwatch clock;
  if (!options.timeline.empty())
    fail<InputError>("--timeline needs a fixed set of ranks; start them with `weft run -n N`");
  if (options.keep_best)
    fail<InputError>("--keep-best needs a fixed set of ranks; start them with `weft run -n N`");
  const std::optional<PreparedRun> prepared = prepare_run(options, 0, job.ranks);
  if (!prepared) return;

  const dist::ElasticJob elastic = dist::elastic_job_of(job);
  Settings settings = idle_trainer(prepared->data, prepared->settings, Device::cpu()).settings();
  Run run{prepared->options, prepared->data, settings, dist::Group(), clock};
  Launcher launcher(run, prepared->summary(settings, run.device(), job.ranks), job, elastic);
  run.recording_errors([&] {
    std::optional<io::Checkpoint> last = launcher.supervise();
    settings.init.clear();  // that file may be gone by now
    Trainer trainer = idle_trainer(run.data, settings, run.device());
    trainer.resume(*std::exchange(last, std::nullopt));
    run.finish(trainer);
  });
}

}  // namespace weft::training
