// Elastic workers under seeded faults. victim.cpp is the worker.
#include <fmt/core.h>

#include <fstream>
#include <random>

#include "tests/support/watching.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

struct WorkerFault {
  std::string kind;
  int milliseconds;  // a worker counts as lost after 500
  std::string phase;
};

/// Each kind at each phase, shuffled, and then again.
std::vector<WorkerFault> faults_for(std::size_t count) {
  std::vector<WorkerFault> all;
  for (std::mt19937 random(count_from("WEFT_TEST_SEED", 0)); all.size() < count;) {
    std::vector<WorkerFault> each;
    for (const auto& [kind, length] :
         std::vector<std::pair<std::string, int>>{{"kill", 0},
                                                  {"freeze", 100},
                                                  {"freeze", 900},
                                                  {"cut", 900},
                                                  {"cut-coordinator", 900},
                                                  {"cut-workers", 1400},
                                                  {"join", 150}}) {
      for (const char* phase :
           {"step", "arrive", "go", "reduce", "vote", "commit", "state", "admit"})
        each.push_back({kind, length / 2 + static_cast<int>(random() % (length + 1)), phase});
    }
    std::ranges::shuffle(each, random);
    all.insert(all.end(), each.begin(), each.end());
  }
  all.resize(count);
  return all;
}

/// Three workers, and now and then one more that joins by address.
class ElasticJob {
 public:
  ElasticJob(int worker_ranks, int min_workers, int fragments, int delay)
      : worker_ranks_(worker_ranks),
        program_(fmt::format(
            "--worker-ranks {} --threads 1 --restarts 1000 '{}/../tests/victim' '{}' {} {}",
            worker_ranks, command_folder().string(), folder_.path(), fragments, delay)),
        launcher_(
            launch("log", fmt::format("-n {} --address {} --min-workers {} --worker-timeout 0.5",
                                      3 * worker_ranks, address_, min_workers))) {}

  void suffer(const WorkerFault& fault) {
    wait_for_round_of(3);
    std::filesystem::remove(folder_ / "victim");
    write_file(folder_ / "next", fmt::format("{} {}", fault.kind, fault.milliseconds));
    std::filesystem::rename(folder_ / "next", folder_ / fault.phase);
    if (fault.phase == "state" || fault.phase == "admit") join();
    require([&] { return read_file(folder_ / "victim").ends_with('\n'); }, "the phase never came");
    if (fault.kind == "join") join();
    std::this_thread::sleep_for(std::chrono::milliseconds(fault.milliseconds));
    if (fault.kind != "freeze") return;
    const pid_t victim = std::stoi(read_file(folder_ / "victim"));
    require([&] { return is_stopped(victim); }, "it did not freeze");
    kill(victim, SIGCONT);
  }

  /// A round later than all that have been seen.
  void wait_for_round_of(std::size_t members) {
    read_rounds(members);
    require([&] { return read_rounds(members); }, "the workers hang");
  }

  std::size_t compared() const { return compared_; }

 private:
  std::unique_ptr<Process> launch(const std::string& log, const std::string& flags) const {
    return background(folder_, log, fmt::format("weft run --elastic {} {}", flags, program_));
  }

  void join() {
    joiner_.reset();
    joiner_ = launch(fmt::format("join-{}", ++joins_),
                     fmt::format("-n {} --join {}", worker_ranks_, address_));
  }

  void require(const std::function<bool()>& condition, const std::string& otherwise) const {
    const bool has_come = eventually(condition);
    REQUIRE_MESSAGE(has_come, otherwise, "\n", launcher_->output(),
                    joiner_ ? joiner_->output() : "");
  }

  /// Compares the anchors and the outer states. Returns whether a new round had so many members.
  bool read_rounds(std::size_t wanted) {
    std::ifstream file(folder_ / "rounds");
    file.seekg(read_);
    bool has_come = false;
    for (std::string line; std::getline(file, line).good(); read_ += std::ssize(line) + 1) {
      std::int64_t round = 0;
      std::size_t members = 0;
      std::uint64_t hash = 0;
      std::istringstream(line) >> round >> members >> hash;
      const auto [first, is_new] = hashes_.emplace(round, hash);
      REQUIRE_MESSAGE(first->second == hash, "after round ", round, "\n", launcher_->output());
      compared_ += is_new ? 0 : 1;
      has_come |= is_new && members >= wanted;
    }
    return has_come;
  }

  TemporaryFolder folder_;
  std::string address_ = free_address();
  int worker_ranks_;
  std::string program_;
  std::unique_ptr<Process> launcher_;
  std::unique_ptr<Process> joiner_;
  int joins_ = 0;
  std::streamoff read_ = 0;
  std::map<std::int64_t, std::uint64_t> hashes_;
  std::size_t compared_ = 0;
};

}  // namespace

TEST_CASE("no fault makes workers hang, and after every round all hold the same anchor and state") {
  const std::vector<WorkerFault> faults = faults_for(count_from("WEFT_TEST_FAULTS", 16));
  // Plain; streaming; with two ranks to a worker; and with none to spare.
  const std::vector<std::array<int, 4>> setups{
      {1, 1, 1, 0}, {1, 1, 2, 2}, {2, 1, 2, 1}, {1, 3, 2, 1}};
  std::size_t compared = 0;
  for (std::size_t setup = 0; setup < setups.size(); ++setup) {
    ElasticJob job(setups[setup][0], setups[setup][1], setups[setup][2], setups[setup][3]);
    for (std::size_t i = setup; i < faults.size(); i += setups.size()) {
      INFO("fault ", i, ": ", faults[i].kind, " for ", faults[i].milliseconds, " ms at ",
           faults[i].phase);
      job.suffer(faults[i]);
      job.wait_for_round_of(3);
    }
    compared += job.compared();
  }
  CHECK(compared > 2 * faults.size());
  MESSAGE(faults.size(), " faults, and ", compared, " states compared with another member's");
}

}  // namespace weft::test
