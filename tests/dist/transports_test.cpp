// Shared memory and TCP, and the patterns of messages in large groups.
#include <sys/resource.h>

#include <deque>

#include "dist/group_impl.h"
#include "tests/support/processes.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

dist::Communicator& communicator_of(const dist::Group& group) {
  return dist::GroupImpl::of(group)->communicator();
}

bool shares_memory(const dist::Group& group) {
  return !communicator_of(group).transport().shared_buffers().empty();
}

dist::Group split_over_tcp(const dist::Group& group, int colour = 0) {
  setenv("WEFT_SHARED_MEMORY", "0", 1);
  dist::Group part = group.split(colour);
  unsetenv("WEFT_SHARED_MEMORY");
  return part;
}

/// What a rank has for a collective. The magnitudes differ, so that a sum depends on its order.
Tensor term_of(int rank, std::int64_t size) {
  return sin(arange(size).to(DType::f32) + rank) * (1 + rank % 5 * 100);
}

Tensor sum_in_rank_order(int ranks, std::int64_t size) {
  Tensor total = term_of(0, size);
  for (int rank = 1; rank < ranks; ++rank) total = total + term_of(rank, size);
  return total;
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.to_vector<float>() == b.to_vector<float>();
}

/// Checks each small collective's result, and its number of messages.
void check_small_collectives(const dist::Group& group) {
  const int size = group.size();
  const int rank = group.rank();
  const std::int64_t rounds = std::bit_width(static_cast<unsigned>(size - 1));
  std::int64_t before = communicator_of(group).messages_sent();
  const auto messages = [&] {
    const std::int64_t now = communicator_of(group).messages_sent();
    return now - std::exchange(before, now);
  };
  INFO("in a group of ", size, ", sharing memory: ", shares_memory(group));

  dist::barrier(group);
  CHECK(messages() == rounds);
  CHECK(are_equal(dist::all_reduce(term_of(rank, 100), group), sum_in_rank_order(size, 100)));
  CHECK(messages() == rounds);
  CHECK(are_equal(dist::all_reduce(term_of(rank, 8'001), group), sum_in_rank_order(size, 8'001)));
  CHECK(messages() == 3 * rounds);
  CHECK(are_equal(dist::broadcast(term_of(rank, 8'001), group, 2), term_of(2, 8'001)));
  CHECK(messages() == 2 * rounds);
  const auto [begin, end] = group.share(50);
  CHECK(are_equal(dist::reduce_scatter(term_of(rank, 50), group),
                  slice(sum_in_rank_order(size, 50), 0, begin, end)));
  CHECK(messages() == 2 * rounds);

  // Rank r sends (r + s) % 3 rows to rank s.
  std::vector<Tensor> gathered;
  std::vector<Tensor> sent;
  std::vector<Tensor> received;
  std::vector<std::int64_t> rows;
  for (int other = 0; other < size; ++other) {
    gathered.push_back(term_of(other, other % 3));
    sent.push_back(full({rows.emplace_back((rank + other) % 3)}, 100 * rank + other));
    received.push_back(full({rows.back()}, 100 * other + rank));
  }
  CHECK(are_equal(dist::all_gather(gathered[rank], group), cat(gathered)));
  CHECK(messages() == rounds);
  CHECK(are_equal(dist::all_to_all(cat(sent), group, rows), cat(received)));
  CHECK(messages() == 2 * rounds);
}

constexpr int many_ranks = 10;
constexpr int culprit = 5;  // rank 0 hears only from ranks 1, 2, 4 and 8

struct TransportFault {
  const char* error;
  std::function<void()> act;
};

const std::vector<TransportFault> transport_faults{
    {"rank 5 is gone: its connection closed\n", [] { raise(SIGKILL); }},
    {"rank 5 did not answer within 40 s; if it is only slow", [] { raise(SIGSTOP); }},
    {"rank 5 did not answer within 40 s; if it is only slow", [] { pause(); }},
};

}  // namespace

TEST_CASE("a rank's messages for a small collective grow as the logarithm of the ranks" *
          cpu_only()) {
  on_ranks({33}, [](const dist::Group& world) {
    for (const dist::Group& group : {world, world.split(world.rank() / 17), split_over_tcp(world),
                                     split_over_tcp(world, world.rank() < 9 ? 0 : 1)})
      check_small_collectives(group);

    const auto line = static_cast<int>(Source::current().line());
    const auto mismatch = [&] { dist::all_reduce(ones({world.rank() == 21 ? 3 : 2}), world); };
    CHECK(error_of(mismatch) == has("rank 0 calls all_reduce(f32 [2]) at",
                                    "rank 21 calls all_reduce(f32 [3]) at",
                                    "transports_test.cpp:" + std::to_string(line + 1)));
  });
}

TEST_CASE("shared memory and TCP give the bits of a sum in the order of the ranks" * cpu_only()) {
  on_ranks({2, 3}, [](const dist::Group& world) {
    const dist::Group over_tcp = split_over_tcp(world);
    CHECK(shares_memory(world));
    CHECK_FALSE(shares_memory(over_tcp));
    // The last is two chunks of shared memory and one element, and longer than a ring.
    for (const std::int64_t size : {1, 8'192, 8'193, (2 << 20) / 4 + 1}) {
      const Tensor own = term_of(world.rank(), size);
      const Tensor expected = sum_in_rank_order(world.size(), size);
      const auto [begin, end] = world.share(size);
      for (const dist::Group& group : {world, over_tcp}) {
        CHECK(are_equal(dist::all_reduce(own, group), expected));
        const Tensor part = dist::reduce_scatter(own, group);
        CHECK(are_equal(part, slice(expected, 0, begin, end)));
        CHECK(are_equal(dist::all_gather(part, group), expected));
        const Tensor bytes = full({size}, world.rank() + 1, {.dtype = DType::u8});
        CHECK(are_equal(dist::all_reduce(bytes, group), full({size}, 3 * (world.size() - 1))));
      }
    }
  });
}

TEST_CASE("a group uses TCP if one of its ranks cannot share memory" * cpu_only()) {
  on_ranks({3}, [](const dist::Group& world) {
    if (world.rank() == 2) setenv("WEFT_SHARED_MEMORY", "0", 1);
    const dist::Group mixed = dist::init();
    CHECK_FALSE(shares_memory(mixed));
    CHECK(dist::all_reduce(scalar(1), mixed).item<int>() == 3);
    const dist::Group pair = mixed.split(world.rank() / 2);
    if (pair.size() == 1) return;
    CHECK(shares_memory(pair));

    const rlimit too_small{1 << 20, 1 << 20};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &too_small) == 0);
    const dist::Group without_room = pair.split(0);
    CHECK_FALSE(shares_memory(without_room));
    CHECK(dist::all_reduce(scalar(1), without_room).item<int>() == 2);
  });
}

TEST_CASE("shared memory has no name and no open descriptor, and ends with its group" *
          cpu_only()) {
  on_ranks({2}, [](const dist::Group& world) {
    CHECK(read_file("/proc/self/maps") == has("/memfd:weft-"));
    for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd"))
      CHECK_FALSE(std::filesystem::read_symlink(file).string().starts_with("/memfd:weft-"));
    world.leave();
    CHECK_FALSE(read_file("/proc/self/maps") == has("/memfd:weft-"));
  });
}

// No launcher watches these ranks, since it would end the survivors itself.
TEST_CASE("a dead, stopped or hung rank is named also by those that never hear from it" *
          cpu_only()) {
  if (const int attempt = count_from("WEFT_TEST_ATTEMPT", -1); attempt >= 0) {
    // The connections get a long time, on a busy machine, and only the last call a short one.
    const dist::Group world = dist::init({.timeout = 40s});
    communicator_of(world).exchange_timeout(2s);
    if (world.rank() == culprit) transport_faults[attempt].act();
    // The ranks that wait for the culprit itself are not the first to time out.
    if (world.rank() > 0) std::this_thread::sleep_for(300ms);
    std::printf("%s\n", error_of([&] { dist::all_reduce(scalar(1), world); }).c_str());
    return;
  }
  for (std::size_t attempt = 0; attempt < 2 * transport_faults.size(); ++attempt) {
    const TemporaryFolder here;
    std::deque<Process> ranks;
    for (int rank = 0; rank < many_ranks; ++rank) {
      ranks.emplace_back(
          here / std::to_string(rank),
          this_test_again({"WEFT_TEST_ATTEMPT=" + std::to_string(attempt / 2),
                           "WEFT_SHARED_MEMORY=" + std::to_string(attempt % 2), "OMP_NUM_THREADS=1",
                           "WEFT_JOB=" + here.path(), "WEFT_RANK=" + std::to_string(rank),
                           "WEFT_WORLD_SIZE=" + std::to_string(many_ranks)}));
    }
    for (int rank = 0; rank < many_ranks; ++rank) {
      if (rank == culprit) continue;
      INFO("attempt ", attempt, ", on rank ", rank);
      CHECK(ranks[rank].status(60s) == 0);
      CHECK(ranks[rank].output() ==
            has("all_reduce", "transports_test.cpp", transport_faults[attempt / 2].error));
    }
  }
}

}  // namespace weft::test
