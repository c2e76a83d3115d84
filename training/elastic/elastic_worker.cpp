#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <cstring>
#include <sstream>

#include "dist/collectives/long_timeout.h"
#include "dist/elastic/elastic_membership.h"
#include "dist/launch/stop_signals.h"
#include "training/elastic/elastic.h"
#include "training/elastic/metrics_aggregator.h"
#include "training/elastic/worker_states.h"
#include "training/loop/recipe.h"
#include "training/run/stages.h"

namespace weft::training {
namespace {

class Worker {
 public:
  Worker(dist::ElasticMembership& member, const dist::Workers& workers, const RunOptions& options,
         const RunData& data)
      : member_(member),
        options_(options),
        trainer_(workers, data.train.images, options.settings),
        scoring_{data,
                 trainer_.settings(),
                 shape_of(trainer_.settings(), data.train.images),
                 options.settings.device.value_or(workers.group().device()),
                 workers.group(),
                 unreadable_} {}

  /// It returns only by way of `JobEnded` or an error, unless it has been fenced off at the end.
  void to_the_end() {
    if (trainer_.is_done()) tell_sequel();
    while (!trainer_.is_done()) {
      trainer_.run(steps_ahead(), [&](const StepReport& report) {
        seconds_ = watch_.lap();
        member_.report(step_note(with_all_unreadable(report), seconds_));
      });
      tell_sequel();
      take_orders();
    }
    member_.await_end();
  }

 private:
  std::int64_t knn_every() const { return scoring_.data.has_labels() ? options_.knn_every : 0; }
  bool is_at(std::int64_t every) const { return every > 0 && trainer_.steps_done() % every == 0; }

  std::int64_t steps_ahead() const {
    const std::int64_t done = trainer_.steps_done();
    std::int64_t most = std::min(stride_, trainer_.steps_alone());
    for (const std::int64_t every : {knn_every(), options_.checkpoint_every}) {
      if (every > 0) most = std::min(most, every - done % every);
    }
    return ordered_step_ > done ? std::min(most, ordered_step_ - done) : most;
  }

  /// Only the first rank is heard.
  StepReport with_all_unreadable(StepReport report) const {
    const dist::Group& group = scoring_.group;
    if (group.size() == 1 || scoring_.data.train.images.pixels().defined()) return report;
    std::string own;
    for (const auto& [index, cause] : report.unreadable)
      own += fmt::format("{} {}\n", index, cause);
    const auto all =
        dist::all_gather(tensor(std::vector<std::uint8_t>(own.begin(), own.end())), group)
            .to_vector<char>();
    std::istringstream lines(std::string(all.begin(), all.end()));
    report.unreadable.clear();
    for (datasets::Unreadable one{}; std::getline(lines >> one.index >> std::ws, one.cause);)
      report.unreadable.push_back(one);
    return report;
  }

  void tell_sequel() {
    const std::int64_t step = trainer_.steps_done();
    const bool saves =
        is_at(options_.checkpoint_every) || step == ordered_step_ || trainer_.is_done();
    if (!saves && !is_at(knn_every()) && trainer_.rounds().empty()) return;
    const dist::LongTimeout patience(scoring_.group);
    StepExtras sequel{step, trainer_.rounds(), watch_.lap()};
    if (is_at(knn_every())) sequel.knn = knn_of_worker(trainer_, scoring_);
    if (saves) sequel.state = dist::pack(states_in(trainer_.checkpoint()).front());
    member_.report(sequel_note(std::move(sequel)));
    watch_.lap();
  }

  /// Orders and signals reach the ranks at different times, so they agree on what to do next. That
  /// leaves a GPU idle, so there it happens only about twice a second.
  void take_orders() {
    dist::Json order;
    bool has_ended = false;
    try {
      order = member_.instructions();
    } catch (const dist::JobEnded&) {
      has_ended = true;
    }
    if (!order.is_object()) order = dist::Json::object();
    // A scheduler signals the launcher too, and that will want this worker's state.
    if (signals_.received() == 0) since_signal_.lap();
    const bool leaves = since_signal_.seconds() > 1 && !order.value("stop", false);
    const double wanted = scoring_.device.is_cpu() ? 1 : std::clamp(0.5 / seconds_, 1.0, 200.0);
    const Tensor own = tensor<double>({order.value("checkpoint", 0.0), wanted, has_ended ? 1.0 : 0,
                                       leaves ? static_cast<double>(signals_.received()) : 0});
    const auto all =
        dist::all_reduce(own, scoring_.group, dist::Reduction::max).to_vector<std::int64_t>();
    ordered_step_ = all[0];
    stride_ = all[1];
    if (all[2] != 0) member_.await_end();
    if (const auto signal = static_cast<int>(all[3]); signal != 0)
      fail<Stopped>("a worker leaves, on signal {} ({})", signal, strsignal(signal));
  }

  dist::ElasticMembership& member_;
  const RunOptions& options_;
  Trainer trainer_;
  UnreadableImages unreadable_;
  Scoring scoring_;
  dist::StopSignals signals_;
  Stopwatch since_signal_;
  Stopwatch watch_;
  double seconds_ = 1;  // of the last step
  std::int64_t stride_ = 1;
  std::int64_t ordered_step_ = 0;
};

}  // namespace

int work_for_coordinator(const std::string& data, std::optional<Device> device) {
  const dist::Workers workers(dist::init());
  auto& member = dynamic_cast<dist::ElasticMembership&>(dist::Membership::of(workers));
  if (member.job_config().empty()) {
    fail<InputError>(
        "this coordinator is not that of `weft train`; start `weft train --parallel diloco` "
        "itself, and not through `weft run --elastic`");
  }
  Summary run = summary_from(member.job_config());
  RunOptions& options = run.options;
  options.settings.device = device;
  options.settings.init.clear();  // the weights come from the coordinator
  if (!data.empty()) options.data = data;
  const RunData own(options, options.knn_every > 0,
                    range_choice(options.value_range, {}, run.rounds_to_bytes), run.held_out);
  if (own.fingerprint() != run.fingerprint) {
    fail<InputError>(
        "the images of {} ({}) are not the run's ({}); give this machine's copy as --data",
        options.data, own.fingerprint(), run.fingerprint);
  }
  try {
    Worker(member, workers, options, own).to_the_end();
  } catch (const Diverged& error) {
    member.report({"diverged", dist::Json::object(), error.what()});
    try {
      member.await_end();
    } catch (const dist::JobEnded&) {  // the launcher says why
    }
  } catch (const dist::JobEnded& end) {
    if (*end.what() != '\0' && workers.group().rank() == 0)
      fmt::print(stderr, "weft: the run has ended: {}\n", end.what());
    if (*end.what() == '\0') return 0;
  }
  return dist::status_of_failed_job;
}

}  // namespace weft::training
