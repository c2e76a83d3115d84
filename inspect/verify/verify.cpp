#include "inspect/verify/verify.h"

#include <array>

#include "dist/launch/rank_process.h"
#include "dist/launch/stop_signals.h"
#include "dist/launch/verified_run.h"
#include "inspect/verify/tolerances.h"
#include "tensor/on_exit.h"

namespace weft::inspect {
namespace {

namespace fs = std::filesystem;

std::string counted(int count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string described(const Measurement& m) {
  if (m.quantity == Quantity::structure) return m.name;
  constexpr std::array quantities{"",      "learning rate", "value", "gradient", "gradient norm",
                                  "value", "update"};
  return fmt::format("the {} of {} differs, with a relative error of {:.1e}",
                     quantities[static_cast<int>(m.quantity)], m.name, relative_error(m));
}

/// What one run of the program has left.
struct Run {
  std::string failure;
  std::vector<Progress> ranks;
  std::vector<Measurement> measurements;
  bool is_one_worker;
};

/// Runs the program in a private temporary folder, which it removes.
class Runner {
 public:
  Runner(dist::LaunchOptions options, int steps) : options_(std::move(options)), steps_(steps) {
    options_.threads = dist::threads_per_rank(options_);  // another count would round differently
    const std::string parent = dist::env_text("TMPDIR");
    std::string path = fs::absolute(parent.empty() ? P_tmpdir : parent) / "weft-verify-XXXXXX";
    if (mkdtemp(path.data()) == nullptr)
      fail<InputError>("cannot create {}: {}; set TMPDIR to another folder", path,
                       std::strerror(errno));
    folder_ = path;
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  Run run(const char* name, int ranks) {
    const fs::path folder = folder_ / name;
    fs::create_directory(folder);
    options_.ranks = ranks;
    const auto progress = [&] {
      std::vector<Progress> all(ranks);
      for (int rank = 0; rank < ranks; ++rank) all[rank] = load_progress(folder, rank);
      return all;
    };
    // A rank that takes fewer steps than another may wait for that one in a collective.
    const auto start = dist::Clock::now();
    auto deadline = dist::Clock::time_point::max();
    const auto is_done = [&] {
      const auto stopped = std::ranges::count_if(progress(), &Progress::is_stopped);
      const auto now = dist::Clock::now();
      if (stopped > 0)
        deadline = std::min(deadline, now + (now - start) + std::chrono::seconds(10));
      return stopped == ranks || now > deadline || signals_.received() != 0;
    };
    const dist::Ending ending = dist::launch_until(
        options_, {{dist::verify_variable, folder}, {steps_variable, std::to_string(steps_)}},
        is_done);
    if (const int signal = std::max(ending.signal, signals_.received()); signal != 0)
      fail("stopped by signal {} ({}); nothing is verified", signal, strsignal(signal));
    return {ending.failure, progress(), load_measurements(folder, ranks),
            fs::exists(folder / dist::one_worker_file)};
  }

 private:
  dist::StopSignals signals_;  // so that none ends this process before the folder is removed
  dist::LaunchOptions options_;
  int steps_;
  fs::path folder_;
};

void check_reference(const Run& reference) {
  const Progress& progress = reference.ranks[0];
  if (!reference.failure.empty())
    fail("the program fails on one rank, after {}: {}", counted(progress.steps, "step"),
         reference.failure);
  if (progress.steps == 0)
    fail(
        "the program has ended without a step of one of weft's optimizers, so there is nothing to "
        "compare");
  if (!progress.has_gradient)
    fail(
        "the gradient is zero in all {} on one rank, so there is nothing to compare; raise "
        "--verify-steps",
        counted(progress.steps, "step"));
}

/// How the run has failed to take the reference's steps, or else nothing.
std::string shortfall(const Run& run, int steps) {
  const auto slowest = std::ranges::min_element(run.ranks, {}, &Progress::steps);
  if (!run.failure.empty())
    return fmt::format("it fails after {}: {}", counted(slowest->steps, "step"), run.failure);
  if (slowest->steps >= steps) return "";
  return fmt::format("rank {} takes {}, where the first run on one rank took {}",
                     slowest - run.ranks.begin(), counted(slowest->steps, "step"), steps);
}

/// The perturbed run is unperturbed until its first step has ended.
void check_repeatable(const Run& perturbed, int steps) {
  std::vector<Measurement> exact = perturbed.measurements;
  std::erase_if(
      exact, [](const Measurement& m) { return m.step > 1 && m.quantity != Quantity::structure; });
  std::string cause = shortfall(perturbed, steps);
  if (const std::optional<Measurement> fault = first_fault(exact))
    cause = fmt::format("at step {}, {}", fault->step, described(*fault));
  if (cause.empty()) return;
  fail(
      "the program does not repeat itself on one rank, so it cannot be verified: {}; give it fixed "
      "seeds, and do not let it resume from what it has saved during these steps",
      cause);
}

/// Throws unless the split run agrees with the reference, as far as rounding lets it.
void judge(const Run& split, int steps, Runner& runner) {
  const std::size_t ranks = split.ranks.size();
  const std::string missing = shortfall(split, steps);
  if (!split.failure.empty()) fail("the program works on one rank, but on {} {}", ranks, missing);
  const bool are_copies = std::ranges::none_of(split.ranks, &Progress::shares_parameters);
  constexpr const char* remedy =
      "call dist::init(), and replicate() or shard() the model over its group";

  if (first_fault(split.measurements) || !missing.empty()) {
    dist::print_notice(
        "the runs differ; running on one rank again, to see whether rounding explains that");
    const Run perturbed = runner.run(perturbed_run, 1);
    check_repeatable(perturbed, steps);
    if (const auto fault = first_fault(split.measurements, perturbed.measurements)) {
      fail("{} ranks do not train as one does: at step {} on rank {}, {}{}{}", ranks, fault->step,
           fault->rank, described(*fault),
           are_copies ? fmt::format("; the ranks share no parameter, so {}", remedy) : "",
           split.is_one_worker
               ? "; --verify makes the ranks one DiLoCo worker, so give the loss workers.group()"
               : "");
    }
    if (!missing.empty()) fail("{} ranks do not train as one does: {}", ranks, missing);
    if (const auto large = std::ranges::find_if(split.measurements, is_too_large_to_excuse);
        large != split.measurements.end()) {
      fail(
          "the program cannot be verified: at step {} on rank {}, {}, but a second run on one rank "
          "differs about as much; give it fixed seeds, or verify it in a higher precision",
          large->step, large->rank, described(*large));
    }
  }
  if (are_copies)
    fail("the {} ranks are identical copies, which share no parameter and no work; {}", ranks,
         remedy);
}

std::string summary(const Run& split, const Progress& reference) {
  double largest = 0;
  for (const Measurement& m : split.measurements) {
    if (m.quantity == Quantity::gradient) largest = std::max(largest, relative_error(m));
  }
  std::string text = fmt::format(
      "{} ranks train as one does for {}. The largest relative error of a gradient is {:.1e}.",
      split.ranks.size(), counted(reference.steps, "step"), largest);
  if (first_fault(split.measurements))
    text +=
        "\nRounding explains that in this program, but may hide a small fault; a higher precision "
        "would show it.";
  if (reference.is_stopped)
    text += "\nNot compared: later steps; --verify-steps sets how many are.";
  if (reference.unstepped > 0) {
    text += fmt::format("\nNot compared: {} whose optimizer took no step; raise --verify-steps.",
                        counted(reference.unstepped, "parameter"));
  }
  if (split.is_one_worker)
    text += "\nNot compared: rounds between DiLoCo workers, since the ranks were one worker.";
  return text;
}

}  // namespace

std::string verify(const dist::LaunchOptions& options, int steps) {
  // A closed pipe must not end this process either. Unlike SIG_IGN, a handler is not inherited.
  const auto outer_handler = std::signal(SIGPIPE, [](int) {});
  const OnExit restore([&] { std::signal(SIGPIPE, outer_handler); });
  Runner runner(options, steps);

  dist::print_notice("running the first steps on one rank");
  const Run reference = runner.run(reference_run, 1);
  check_reference(reference);
  dist::print_notice(fmt::format("running them on {} ranks", options.ranks));
  const Run split = runner.run(split_run, options.ranks);
  judge(split, reference.ranks[0].steps, runner);
  return summary(split, reference.ranks[0]);
}

}  // namespace weft::inspect
