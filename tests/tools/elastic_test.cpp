// `weft train --parallel diloco`, and `weft run --elastic`.
#include <fmt/core.h>

#include "tests/support/watching.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

const std::string train_elastic =
    "weft train --data data --device cpu --threads 1 --batch 13 --no-eval --no-report --parallel "
    "diloco --sync-every 6 ";
const std::string streaming = "--fragments 2 --sync-delay 2 --outer-lr 0.9 --outer-momentum 0.3 ";
/// A run that goes on until it is stopped.
const std::string endless = train_elastic + "--steps 100000 --out run ";

struct Site : Workspace {
  std::vector<Json> lines(const std::string& run = "run") const {
    std::ifstream file(*this / run + "/metrics.jsonl");
    std::vector<Json> all;
    for (std::string line; std::getline(file, line).good();)
      all.push_back(Json::parse(line, nullptr, false));
    return all;
  }

  /// Waits for a round of that size among the steps that are yet to be logged.
  void await_round_of(int members, const Process& launcher) const {
    const std::size_t seen = lines().size();
    const bool has_come = eventually([&] {
      const std::vector<Json> all = lines();
      return std::any_of(all.begin() + static_cast<std::ptrdiff_t>(std::min(seen, all.size())),
                         all.end(), [&](const Json& line) {
                           return line.is_object() && line.value("members", 0) == members;
                         });
    });
    REQUIRE_MESSAGE(has_come, launcher.output());
  }

  /// And that the last checkpoint is of the last of them.
  void check_each_step_once(const std::string& run = "run") const {
    const Values steps = metric(run, "step");
    CHECK(steps == values(arange(std::ssize(steps)) + 1));
    CHECK(io::checkpoint_steps(*this / run + "/checkpoints").back() == std::ssize(steps));
  }

  void stop(Process& launcher) const {
    kill(launcher.id(), SIGTERM);
    CHECK(launcher.status(60s) == 1);
    CHECK(launcher.output() == has("stopped by signal 15", "which is saved"));
    check_each_step_once();
  }
};

bool comes_to_say(const Process& process, const std::string& words) {
  return eventually([&] { return process.output() == has(words); });
}

}  // namespace

TEST_CASE("elastic workers, fixed ones and ones of two ranks train one encoder, and log rounds") {
  const Site here;
  const std::string run = train_elastic + streaming + "--steps 14 --dtype f64 ";
  CHECK(here.succeeds(run + "--ranks 2 --out elastic --knn-every 7").out ==
        has("round 1 after step 3: 2 members (0 1), ", " MB sent by each, waited ",
            "kNN after step 7"));
  here.succeeds("weft run -n 2 " + run + "--out fixed --knn-every 7");
  here.succeeds(run + "--ranks 4 --worker-ranks 2 --worker-parallel shard --out pairs");
  here.succeeds(run + "--ranks 3 --out three");
  CHECK(gap(here.weights("elastic"), here.weights("fixed")) == 0);
  CHECK(gap(here.weights("elastic"), here.weights("pairs")) < 1e-9);
  CHECK(gap(here.weights("elastic"), here.weights("three")) > 1e-4);
  here.check_same_steps("elastic", "pairs", 14);

  for (const char* name : {"elastic", "fixed"}) {
    here.check_each_step_once(name);
    Values ends;
    for (const Json& line : here.lines(name)) {
      if (!line.contains("round")) continue;
      ends.push_back(line["step"]);
      CHECK(line["members"] == 2);
      CHECK(line["bytes_sent"] > 100'000);
      CHECK(line["seconds_waited"] > 0);
    }
    CHECK(ends == Values{5, 8, 11, 14});
  }
}

TEST_CASE("stopped, or with its coordinator killed, a run resumes to the same bits") {
  const Site here;
  const std::string run = train_elastic + streaming + "--steps 400 --ranks 2 ";
  here.succeeds(run + "--out unbroken");
  auto launcher = background(here, "first", run + "--out run");
  here.await_round_of(2, *launcher);
  here.stop(*launcher);

  launcher =
      background(here, "second", "weft train --resume --out run --threads 1 --checkpoint-every 5");
  here.await_round_of(2, *launcher);
  here.await_round_of(2, *launcher);
  const std::vector<pid_t> workers = children_of(*launcher);
  launcher.reset();
  for (const pid_t worker : workers) CHECK(eventually([&] { return is_stopped(worker); }));

  CHECK(refusal(here, "weft train --resume --out run --sync-every 8") == has("--sync-every 6"));
  CHECK(refusal(here, "weft train --resume --out run --parallel shard") ==
        has("a different algorithm"));
  here.succeeds("weft train --resume --out run --threads 1 --checkpoint-every 1000");
  here.check_each_step_once();
  CHECK(here.metric("run", "loss") == here.metric("unbroken", "loss"));
  CHECK(gap(here.encoder("run"), here.encoder("unbroken")) == 0);
}

TEST_CASE("fixed workers that get a signal stop together, after a multiple of --sync-every steps") {
  const Site here;
  const auto launcher = background(here, "log", "weft run -n 2 " + endless + streaming);
  here.await_round_of(2, *launcher);
  kill(launcher->id(), SIGTERM);
  CHECK(launcher->status(60s) != 0);
  CHECK(launcher->output() == has("stopped by signal 15", "which is saved"));
  CHECK(here.lines().size() % 6 == 0);
  here.check_each_step_once();
}

TEST_CASE("when the first worker dies, metrics and checkpoints continue") {
  const Site here;
  const auto launcher =
      background(here, "log", endless + "--ranks 3 --restarts 0 --checkpoint-every 10");
  here.await_round_of(3, *launcher);
  const std::vector<pid_t> workers = children_of(*launcher);
  REQUIRE(workers.size() == 3);
  kill(workers[0], SIGKILL);
  here.await_round_of(2, *launcher);
  const auto logged = std::ssize(here.lines());
  CHECK(eventually([&] {
    const std::vector<std::int64_t> saved = io::checkpoint_steps(here / "run/checkpoints");
    return !saved.empty() && saved.back() > logged;
  }));
  CHECK(launcher->output() == has("worker 0 was killed by signal 9", "2 members (1 2)"));
  here.stop(*launcher);
}

TEST_CASE(
    "a dead worker is restarted, a paused one catches up, and if all die the run rolls back") {
  const Site here;
  const auto launcher = background(here, "log", endless + "--ranks 2 --worker-timeout 1");
  here.await_round_of(2, *launcher);
  kill(children_of(*launcher).at(1), SIGTERM);
  CHECK(comes_to_say(*launcher, "worker 1 has joined"));
  here.await_round_of(2, *launcher);

  const pid_t first = children_of(*launcher).at(0);
  kill(first, SIGSTOP);
  here.await_round_of(1, *launcher);
  kill(first, SIGCONT);
  CHECK(comes_to_say(*launcher, "worker 0 has joined"));
  here.await_round_of(2, *launcher);
  CHECK(children_of(*launcher).at(0) == first);

  for (const pid_t worker : children_of(*launcher)) kill(worker, SIGKILL);
  CHECK(comes_to_say(*launcher, "all workers were lost, so the run goes back to step 0"));
  here.await_round_of(2, *launcher);
  here.stop(*launcher);
}

TEST_CASE("below --min-workers the run is saved, and ends when no more can come") {
  const Site here;
  const auto launcher = background(here, "log", endless + "--ranks 2 --min-workers 2 --restarts 0");
  here.await_round_of(2, *launcher);
  kill(children_of(*launcher).at(0), SIGKILL);
  CHECK(launcher->status(60s) == 1);
  CHECK(launcher->output() == has("--min-workers is 2, but the workers are 1"));
  here.check_each_step_once();

  const auto again =
      background(here, "again", "weft train --resume --out run --threads 1 --ranks 3");
  here.await_round_of(3, *again);
  here.stop(*again);
}

TEST_CASE("workers join by address, and those of another job or with other images are refused") {
  const Site here;
  write_dataset(here / "other", 65);
  const std::string address = free_address();
  const auto launcher = background(
      here, "log", train_elastic + "--steps 20 --out run --min-workers 3 --address " + address);
  const std::string join = "weft train --threads 1 --device cpu --join " + address;
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {" --job other", "another job"},
           {" --lr 1", "--lr has no effect with --join"},
           {" --data other", "are not the run's"},
           {" --ranks 2 --worker-ranks 2", "give --worker-ranks 1"}}) {
    const Outcome outcome = shell(here, join + flags);
    CHECK(outcome.status == 2);
    CHECK(outcome.errors == has(cause));
  }
  here.succeeds(join + " --ranks 2");
  CHECK(launcher->status(60s) == 0);
  here.succeeds(train_elastic + "--steps 20 --out local --ranks 3");
  CHECK(gap(here.encoder("run"), here.encoder("local")) == 0);
}

TEST_CASE("a worker that has joined a run that fails ends with status 1") {
  const Site here;
  const std::string address = free_address();
  const auto launcher = background(
      here, "log", endless + "--lr 1e30 --warmup 0 --min-workers 2 --address " + address);
  const Outcome joined = shell(here, "weft train --threads 1 --device cpu --join " + address);
  CHECK(joined.status == 1);
  CHECK(joined.errors.find("starting it again") == std::string::npos);
  CHECK(launcher->status(60s) == 1);
}

TEST_CASE("a run in which every worker diverges says so once, and invalid flags are refused") {
  const Site here;
  const Outcome diverged = shell(here, endless + "--ranks 2 --lr 1e30 --warmup 0");
  CHECK(diverged.status == 1);
  CHECK(diverged.errors.starts_with(
      "weft: training diverged: no worker's values are finite in round 1"));
  CHECK(std::ranges::count(diverged.errors, '\n') == 1);

  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"--parallel shard", "--sync-every has no effect without --parallel diloco"},
           {"--fragments 7", "--fragments is 7; give from 1 to 6"},
           {"--fragments 2 --sync-delay 4", "--sync-delay is 4; give from 0 to 3"},
           {"--outer-momentum 1", "--outer-momentum is 1"},
           {"--ranks 7", "give 14 or more"},
           {"--ranks 3 --worker-ranks 2", "cannot be divided"},
           {"--min-workers 2", "--min-workers is 2"},
           {"--worker-timeout 0", "--worker-timeout is 0"},
           {"--address nowhere", "HOST:PORT"}}) {
    CHECK(refusal(here, fmt::format("{}--out refused {}", train_elastic, flags)) == has(cause));
  }
  CHECK_FALSE(std::filesystem::exists(here / "refused"));
  CHECK(refusal(here, "weft run -n 2 --restarts 1 true") == has("without --elastic"));
}

TEST_CASE("the example gives one result with fixed and with elastic workers") {
  const Site here;
  const std::string example = " --threads 1 '" + command_folder().string() + "/../examples/diloco'";
  const std::string fixed = here.succeeds("weft run -n 2" + example).out;
  CHECK(fixed == has("2 workers", "final loss 0.0"));
  CHECK(here.succeeds("weft run --elastic -n 2" + example).out == fixed);
  CHECK(shell(here, "weft run --elastic -n 2 --restarts 1 sh -c 'echo >> starts; exit 3'").status ==
        1);
  CHECK(read_file(here / "starts").size() == 4);
}

}  // namespace weft::test
