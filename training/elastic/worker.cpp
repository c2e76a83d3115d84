// An elastic DiLoCo worker. It runs the run loop, and sends its log and its state to the launcher.
#include <cstring>
#include <sstream>

#include "dist/elastic/elastic_membership.h"
#include "tensor/fail.h"
#include "training/elastic/elastic.h"
#include "training/elastic/metrics_aggregator.h"
#include "training/loop/frozen_teacher.h"
#include "training/loop/run_loop.h"
#include "training/loop/worker_states.h"

namespace weft::training {
namespace {

class ElasticWorker final : public Strategy {
 public:
  ElasticWorker(Run& run, const Trainer& trainer, dist::ElasticMembership& member)
      : run_(run), trainer_(trainer), member_(member) {}

  void log_step(StepRecord record, bool /*ends_interval*/) override {
    if (run_.group.size() > 1 && !run_.data.train.images.pixels().defined())
      record.report->unreadable = gathered(record.report->unreadable);
    member_.report(step_message(record));
  }

  void log_interval(StepRecord record) override {
    record.report.reset();  // `log_step` has sent it
    member_.report(step_message(record));
  }

  /// Only this worker's ranks agree. The launcher tells all workers the step of a checkpoint.
  Decision agree(Decision own) override {
    dist::Json order;
    bool has_ended = false;
    try {
      order = member_.instructions();
    } catch (const dist::JobEnded&) {
      has_ended = true;
    }
    if (!order.is_object()) order = dist::Json::object();
    // A scheduler signals the launcher too, which will then ask for this worker's state.
    if (own.signal == 0) since_signal_.lap();
    const bool leaves = since_signal_.seconds() > 1 && !order.value("stop", false);
    const std::vector<std::int64_t> all =
        run_.max_over_ranks({order.value("checkpoint", std::int64_t{0}), leaves ? own.signal : 0,
                             own.stride, has_ended ? 1 : 0});
    if (all[3] != 0) member_.await_end();
    const std::int64_t to_checkpoint = all[0] - trainer_.steps_done();
    return {own.saves || to_checkpoint == 0, static_cast<int>(all[1]),
            to_checkpoint > 0 ? std::min(all[2], to_checkpoint) : all[2]};
  }

  void save(const io::Checkpoint& checkpoint) override {
    member_.report(state_message(checkpoint.step, states_in(checkpoint).front()));
  }

  /// After the last step it throws `JobEnded`, unless the coordinator has fenced this worker off.
  void end(int signal) override {
    if (trainer_.is_done()) return member_.await_end();
    fail<Stopped>("a worker leaves, on signal {} ({})", signal, strsignal(signal));
  }

 private:
  /// The lists of all this worker's ranks, since only the first rank's messages are sent.
  std::vector<datasets::Unreadable> gathered(const std::vector<datasets::Unreadable>& own) const {
    std::string text;
    for (const auto& [index, cause] : own) text += fmt::format("{} {}\n", index, cause);
    std::istringstream lines(all_gather_text(text, run_.group));
    std::vector<datasets::Unreadable> all;
    for (datasets::Unreadable one{}; std::getline(lines >> one.index >> std::ws, one.cause);)
      all.push_back(one);
    return all;
  }

  Run& run_;
  const Trainer& trainer_;
  dist::ElasticMembership& member_;
  Stopwatch since_signal_;
};

}  // namespace

int work_for_coordinator(const std::string& data, std::optional<Device> device) {
  const dist::Workers workers(dist::init());
  auto& member = dynamic_cast<dist::ElasticMembership&>(dist::Membership::of(workers));
  if (member.job_config().empty()) {
    fail<InputError>(
        "this coordinator does not belong to `weft train`; start `weft train --parallel diloco` "
        "directly, and not through `weft run --elastic`");
  }
  Summary summary = summary_from(member.job_config());
  RunOptions& options = summary.options;
  options.settings.device = device;
  options.settings.init.clear();  // the weights come from the coordinator
  if (!data.empty()) options.data = data;
  const RunData own(options, options.knn_every > 0,
                    range_choice(options.value_range, {}, summary.rounds_to_bytes),
                    summary.held_out);
  if (own.fingerprint() != summary.fingerprint) {
    fail<InputError>(
        "the images of {} ({}) are not the run's ({}); give this machine's copy as --data",
        options.data, own.fingerprint(), summary.fingerprint);
  }
  if (const std::string& teacher = options.settings.teacher;
      !teacher.empty() && teacher_fingerprint(teacher) != summary.teacher_fingerprint)
    fail<InputError>("the teacher in {} is not the run's; copy that one there", teacher);
  try {
    Trainer trainer(workers, own.train.images, options.settings);
    Run run{options, own, trainer.settings(), workers.group()};
    ElasticWorker strategy(run, trainer, member);
    run.take_steps(trainer, run.group, strategy);
  } catch (const Diverged& error) {
    member.report({"diverged", dist::Json::object(), error.what()});
    try {
      member.await_end();
    } catch (const dist::JobEnded&) {  // the launcher prints the reason
    }
  } catch (const dist::JobEnded& end) {
    if (*end.what() == '\0') return 0;
    if (workers.group().rank() == 0)
      fmt::print(stderr, "weft: the run has ended: {}\n", end.what());
  }
  return dist::status_of_failed_job;
}

}  // namespace weft::training
