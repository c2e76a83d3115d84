// A rank that is killed, freezes or disagrees at a random moment of training ends every rank with
// an error that names the cause, within the timeout.
#include <unistd.h>

#include <csignal>
#include <deque>
#include <random>
#include <thread>

#include "tests/support/processes.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

constexpr auto timeout = 2s;

struct Fault {
  /// What the errors must say, beside the culprit's rank.
  const char* phrase;
  /// Every rank calls it between two steps.
  std::function<void(const dist::Group&, nn::Module&, bool is_culprit)> act;
};

/// The signal comes a moment later, in the middle of whatever the rank then does.
Fault signalled(int signal, const char* phrase) {
  return {
      phrase, [=](auto&, auto&, bool is_culprit) {
        if (!is_culprit) return;
        std::thread([=] {
          std::this_thread::sleep_for(std::chrono::microseconds(std::random_device()() % 20'000));
          kill(getpid(), signal);
        }).detach();
      }};
}

const std::vector<Fault> faults{
    signalled(SIGKILL, ""),
    signalled(SIGSTOP, ""),
    {"all_gather",
     [](auto& g, auto&, bool odd) {
       odd ? dist::all_gather(ones({2}), g) : dist::all_reduce(ones({2}), g);
     }},
    {"[3, 2]",
     [](auto& g, auto&, bool odd) {
       dist::all_reduce(odd ? ones({3, 2}) : ones({2, 3}), g);
     }},
    {"f64",
     [](auto& g, auto&, bool odd) { dist::broadcast(odd ? ones({99'999}, f64) : ones({2}), g); }},
    {"needs a gradient",
     [](auto& g, auto&, bool odd) { dist::ring_shift(odd ? variable(ones({2})) : ones({2}), g); }},
    {"with root 1", [](auto& g, auto&, bool odd) { dist::gather(ones({2}), g, odd ? 1 : 0); }},
    {"by min",
     [](auto& g, auto&, bool odd) {
       dist::all_reduce(ones({2}), g, odd ? dist::Reduction::min : dist::Reduction::max);
     }},
    {"leave the group",
     [](auto& g, auto&, bool odd) {
       if (odd) g.leave();
     }},
    {"reaches all_reduce",
     [](auto& g, auto& model, bool odd) {
       const Tensor y = sum(model(ones({1, 200})));
       const Tensor total = dist::all_reduce(y, g);
       backward(odd ? y : y + total);
     }},
};

/// Trains until the fault, and prints the error.
void be_rank(int attempt, int culprit) {
  const dist::Group world = dist::init({.timeout = timeout, .bucket_bytes = 100'000});
  nn::Sequential model{nn::backward_barrier(nn::Linear(200, 200)),
                       nn::backward_barrier(nn::Linear(200, 200))};
  attempt / faults.size() % 2 == 0 ? model.shard(world) : model.replicate(world);
  optim::SGD optimizer(model.parameters());
  auto last_step = std::chrono::steady_clock::now();
  const std::string error = error_of([&] {
    for (int step = 0; step < 1000; ++step, last_step = std::chrono::steady_clock::now()) {
      if (step == attempt % 3)
        faults[attempt % faults.size()].act(world, model, world.rank() == culprit);
      optimizer.step(backward(sum(dist::batch_mean(tanh(model(randn({2, 200}))), world))));
    }
  });
  const bool in_time = std::chrono::steady_clock::now() - last_step < 2 * timeout;
  std::printf("%s: %s\n", in_time ? "in time" : "too late", error.c_str());
}

}  // namespace

// No launcher watches these ranks, since it would end the survivors itself.
TEST_CASE("a killed rank, a hung rank and each kind of mismatch end every rank" * cpu_only()) {
  const auto size_of = [](int attempt) { return 2 + attempt / 2 % 3; };
  const auto culprit_of = [&](int attempt) { return (attempt + attempt / 10) % size_of(attempt); };
  if (const int attempt = count_from("WEFT_TEST_ATTEMPT", -1); attempt >= 0)
    return be_rank(attempt, culprit_of(attempt));

  for (int attempt = 0; attempt < count_from("WEFT_TEST_FAILURES", 20); ++attempt) {
    const TemporaryFolder here;
    const int culprit = culprit_of(attempt);
    std::deque<Process> ranks;
    for (int rank = 0; rank < size_of(attempt); ++rank) {
      ranks.emplace_back(
          here / std::to_string(rank),
          this_test_again({"WEFT_TEST_ATTEMPT=" + std::to_string(attempt), "OMP_NUM_THREADS=1",
                           "WEFT_SHARED_MEMORY=" + std::to_string((attempt + attempt / 10) % 2),
                           "WEFT_JOB=" + here.path(), "WEFT_RANK=" + std::to_string(rank),
                           "WEFT_WORLD_SIZE=" + std::to_string(size_of(attempt))}));
    }
    for (int rank = 0; rank < size_of(attempt); ++rank) {
      const std::size_t fault = attempt % faults.size();
      if (rank == culprit && fault < 2) continue;
      CHECK(ranks[rank].status(30s) == 0);
      INFO("attempt ", attempt, ", on rank ", rank);
      const std::string said = ranks[rank].output();
      CHECK(said == has("in time: ", faults[fault].phrase));
      const std::string name = "rank " + std::to_string(culprit);
      CHECK((said == has(name + " is gone") || said == has(name + " did not answer") ||
             said == has("from " + name) || said == has(name + " calls") ||
             said == has(name + ", the pass")));
    }
  }
}

}  // namespace weft::test
