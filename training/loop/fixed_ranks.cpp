// `weft train` on a fixed set of ranks, of which rank 0 has the folder and the log.
#include "dist/collectives/long_timeout.h"
#include "dist/launch/verified_run.h"
#include "training/loop/run_loop.h"
#include "training/run/prepared_run.h"

namespace weft::training {
namespace {

/// Replicas (DDP) and shards (FSDP) take every step together. DiLoCo's workers take steps
/// independently between rounds, and the log has the first one's.
class FixedRanks final : public Strategy {
 public:
  FixedRanks(Run& run, const Trainer& trainer) : run_(run), trainer_(trainer) {}

  void log_step(StepRecord record, bool ends_interval) override {
    run_.unreadable.add(run_.data.train.images, record.report->unreadable);
    if (run_.log && !ends_interval) run_.log->add_step(record);
  }

  void log_interval(StepRecord record) override {
    if (run_.log) run_.log->add_step(record);
  }

  Decision agree(Decision own) override {
    // Only a round or a checkpoint may make one worker wait for another.
    if (run_.settings.parallel == "diloco" && !own.saves) {
      const std::int64_t since_round = trainer_.steps_done() % run_.settings.sync_every;
      if (since_round != 0) return {.stride = run_.settings.sync_every - since_round};
    }
    const bool saves = own.saves || own.signal != 0 || run_.is_checkpoint_due();
    const std::vector<std::int64_t> all = run_.max_over_ranks(
        {saves ? 1 : 0, own.signal, own.stride, run_.unreadable.has_unshared() ? 1 : 0});
    if (all[3] != 0) run_.share_unreadable();
    return {all[0] != 0, static_cast<int>(all[1]), all[2]};
  }

  void save(const io::Checkpoint& checkpoint) override { run_.save(checkpoint); }

  /// A signal that arrived during the last save stops the run too.
  void end(int signal) override {
    const auto any = static_cast<int>(run_.max_over_ranks({signal})[0]);
    if (any != 0) run_.stop(any, trainer_.steps_done());
  }

 private:
  Run& run_;
  const Trainer& trainer_;
};

/// Under `weft run --verify` a run writes only to a temporary folder.
RunOptions with_safe_output(RunOptions options) {
  const std::filesystem::path folder = dist::verify_folder();
  if (folder.empty()) return options;
  if (options.resume)
    throw InputError(
        "--verify leaves a run's folder alone, so it cannot resume; leave out --resume");
  options.out = folder / "run";
  options.timeline.clear();
  return options;
}

}  // namespace

void train(const RunOptions& options, const dist::Group& group) {
  const Stopwatch clock;
  std::optional<dist::LongTimeout> timeout(group);  // machines may be slow to list their files
  const std::optional<PreparedRun> prepared =
      prepare_run(with_safe_output(options), group.rank(), group.size());
  if (!prepared) return;

  const datasets::Images& images = prepared->data.train.images;
  const Settings& settings = prepared->settings;
  std::optional<dist::Workers> workers;
  if (settings.parallel == "diloco") workers.emplace(group, settings.worker_ranks);
  Trainer trainer =
      workers ? Trainer(*workers, images, settings) : Trainer(images, settings, group);
  Run run{prepared->options, prepared->data, trainer.settings(), group, clock};
  run.open(prepared->summary(run.settings, run.device(), group.size()),
           [&](const io::Checkpoint& last) { trainer.resume(last); });
  timeout.reset();

  FixedRanks strategy(run, trainer);
  run.recording_errors([&] {
    run.cache_teacher(trainer);
    run.take_steps(trainer, workers ? workers->group() : group, strategy);
    run.finish(trainer);
  });
}

}  // namespace weft::training
