// Ranks that disagree get an error on every one of them, and not a hang.
#include <unistd.h>

#include <thread>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// Runs `act(group, is this the last rank)` on a group of its own, and returns its error.
std::string error_in(const std::function<void(const dist::Group&, bool)>& act) {
  const dist::Group group = dist::init({.timeout = 60s});
  return error_of([&] { act(group, group.rank() == group.size() - 1); });
}

}  // namespace

TEST_CASE("the error for mismatched collectives names the ranks, both calls and their lines") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    const auto line = static_cast<int>(Source::current().line());
    const std::string message = error_in([](const dist::Group& group, bool last) {
      if (!last) dist::all_reduce(zeros({2, 3}), group);
      if (last) dist::all_reduce(zeros({3, 2}), group);
    });
    CHECK(message ==
          has("rank 0 calls all_reduce(f32 [2, 3])",
              "rank " + std::to_string(world.size() - 1) + " calls all_reduce(f32 [3, 2])",
              "disagreement_test.cpp:" + std::to_string(line + 2),
              "disagreement_test.cpp:" + std::to_string(line + 3)));
  });
}

TEST_CASE("ranks compare a collective's kind, dtype, size and need for a gradient") {
  on_ranks({2, 3}, [](const dist::Group&) {
    const Tensor x = ones({2});
    CHECK(error_in([&](auto& group, bool last) {
            last ? dist::all_gather(x, group) : dist::all_reduce(x, group);
          }) == has("all_reduce(f32 [2])", "all_gather(f32 [rows])"));
    CHECK(error_in([&](auto& group, bool last) {
            dist::all_reduce(last ? x.to(DType::f64) : x, group);
          }) == has("f32", "f64"));
    CHECK(error_in([&](auto& group, bool last) {
            dist::all_reduce(last ? ones({1'000'000}) : x, group);
          }) == has("[2]", "[1000000]"));
    CHECK(error_in([&](auto& group, bool last) {
            dist::all_gather(ones({1, last ? 4 : 5}), group);
          }) == has("[rows, 5]", "[rows, 4]"));
    CHECK(error_in([&](auto& group, bool last) {
            dist::all_reduce(last ? variable(x) : x, group);
          }) == has("needs a gradient"));
    CHECK(error_in([&](auto& group, bool last) {
            nn::Linear(2, 3, {.bias = last}).replicate(group);
          }) == has("replicate(1 variables)", "replicate(2 variables)"));
    CHECK(error_in([&](auto& group, bool last) { nn::Linear(2, last ? 3 : 4).replicate(group); }) ==
          has("[4, 2]", "[3, 2]"));
  });
}

TEST_CASE("a rank that takes one more step, or skips a layer, is detected") {
  on_ranks({2}, [](const dist::Group&) {
    CHECK(error_in([](const dist::Group& group, bool last) {
            const Tensor w = variable(scalar(1));
            dist::replicate({w}, group);
            for (int step = 0; step < (last ? 3 : 2); ++step) backward(w * 2);
            group.leave();
          }) == has("rank 0 calls leave the group", "rank 1 calls backward"));

    CHECK(error_in([](const dist::Group& group, bool last) {
            nn::Sequential model{nn::Linear(2, 2), nn::BatchNorm(2)};
            model.to(device());
            model.replicate(group);
            backward(sum(last ? model[0](ones({2, 2})) : model(ones({2, 2}))));
          }) == has("BatchNorm(f32 [rows, 2], needs a gradient)", "rank 1 calls backward"));
  });
}

TEST_CASE("a collective whose rule only some ranks would run is an error on all") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    for (const bool last_uses_it : {true, false}) {
      const std::string message = error_in([&](const dist::Group& group, bool last) {
        const Tensor w = variable(scalar(1));
        dist::replicate({w}, group);
        const Tensor used = dist::all_reduce(w, group);
        const Tensor optional = sum(dist::all_gather(reshape(w, {1}), group));
        backward(last == last_uses_it ? used + optional : used);
      });
      const int user = last_uses_it ? world.size() - 1 : 0;
      CHECK(message == has("on rank " + std::to_string(user) + ", the pass",
                           "reaches all_gather at", "does not"));
    }
  });
}

TEST_CASE("ranks must agree on whether to reduce, and on the counts of reduced gradients") {
  on_ranks({2}, [](const dist::Group&) {
    CHECK(error_in([](const dist::Group& group, bool last) {
            const Tensor w = variable(scalar(1));
            dist::replicate({w}, group);
            backward(dist::all_reduce(w, group), {.reduce = last});
          }) == has("without reducing"));
    for (const bool reduce : {true, false}) {
      CHECK(error_in([&](const dist::Group& group, bool last) {
              const Tensor w = variable(ones({1}));
              dist::replicate({w}, group);
              Gradients total;
              total.accumulate(backward(dist::batch_mean(w * 2, group), {.reduce = reduce}), 1);
              total.accumulate(backward(dist::batch_mean(w * 3, group), {.reduce = reduce}),
                               last ? 2 : 1);
              optim::SGD({w}).step(total);
            }) == has("need global counts", "counts 1, 1", "counts 1, 2"));
    }
  });
}

TEST_CASE("a rank whose loss reaches nothing shared is detected at that step") {
  on_ranks({2}, [](const dist::Group&) {
    CHECK(error_in([](const dist::Group& group, bool last) {
            const Tensor w = variable(scalar(1));
            dist::replicate({w}, group);
            optim::SGD({w}).step(backward(2 * (last ? variable(w) : w)));
          }) == has("rank 0 calls backward", "rank 1 calls step"));
  });
}

TEST_CASE("a hung rank is named at the timeout, and the group stays failed") {
  on_ranks({3}, [](const dist::Group& world) {
    dist::all_reduce(weft::zeros({}).to(device()).to(Device::cpu()),
                     world);  // so that all start the short deadline together
    const dist::Group group = dist::init({.timeout = 2s});
    if (world.rank() != 1) {
      const std::string message = error_of([&] { dist::all_reduce(scalar(1), group); });
      CHECK(message == has("all_reduce", "rank 1 did not answer within 2 s"));
      CHECK(error_of([&] { dist::all_gather(ones({1}), group); }) == message);
    }
    dist::all_reduce(scalar(0), world);  // where rank 1 waits meanwhile
  });
}

TEST_CASE("a dead rank is named") {
  on_ranks({2}, [](const dist::Group& world) {
    if (world.rank() == 1) {
      std::this_thread::sleep_for(200ms);
      _exit(0);
    }
    CHECK(error_of([&] { dist::all_reduce(scalar(1), world); }) == has("rank 1 is gone"));
  });
}

TEST_CASE("a rank that never reaches the rendezvous is named") {
  on_ranks({2}, [](const dist::Group& world) {
    if (world.rank() == 1) {
      CHECK(error_of([] { dist::init({.timeout = 300ms}); }) ==
            has("rank 0 did not arrive within 0.3 s"));
    }
  });
}

TEST_CASE("leaving does not fail when another rank is only slow") {
  on_ranks({2}, [](const dist::Group& world) {
    dist::all_reduce(weft::zeros({}), world);
    const dist::Group group = dist::init({.timeout = 1s});
    if (world.rank() == 0) std::this_thread::sleep_for(1500ms);
    CHECK(error_of([&] { group.leave(); }) == "no error");
    CHECK(error_of([&] { dist::all_reduce(scalar(1), group); }) == has("has left this group"));
  });
}

TEST_CASE("a program started without a launcher is a group of one") {
  const dist::Group world = dist::init();
  CHECK(world.rank() == 0);
  CHECK(world.size() == 1);
  CHECK(world.share(5).size() == 5);
}

}  // namespace weft::test
