// What shards, barriers and micro-batches save, by the allocator's count and by the timeline.
#include <nlohmann/json.hpp>

#include "tests/support/support.h"

namespace weft::test {
namespace {

constexpr std::int64_t layer_width = 128;
constexpr std::int64_t block_bytes = (layer_width * layer_width + layer_width) * 4;

nn::Sequential blocks(int count, bool with_barriers = true) {
  nn::Sequential model;
  for (int i = 0; i < count; ++i) {
    nn::Module& block = model.add(nn::Sequential{nn::Linear(layer_width, layer_width), nn::GELU()});
    if (with_barriers) nn::backward_barrier(block);
  }
  return model;
}

/// The most that tensors take during `work`, beyond what they took before.
std::int64_t peak_of(const std::function<void()>& work) {
  reset_peak_memory();
  const std::int64_t before = memory_use().in_use;
  work();
  return memory_use().peak - before;
}

/// Rank 0's events in a backward pass. Other ranks get none.
nlohmann::json events_of(nn::Module& model, const dist::Group& group) {
  const TemporaryFolder here;
  dist::Timeline timeline(group);
  backward(sum(model(randn({2, layer_width}))));
  timeline.save(here / "trace.json");
  CHECK(std::filesystem::exists(here / "trace.json") == (group.rank() == 0));
  return group.rank() == 0 ? nlohmann::json::parse(read_file(here / "trace.json"))["traceEvents"]
                           : nlohmann::json::array();
}

}  // namespace

TEST_CASE("24 blocks with AdamW on 4 ranks: shards take at most 0.35 of a replica's memory" *
          cpu_only()) {
  on_ranks({4}, [](const dist::Group& world) {
    const auto peak = [&](bool shards) {
      return static_cast<double>(peak_of([&] {
        nn::Sequential model = blocks(24);
        shards ? model.shard(world) : model.replicate(world);
        optim::AdamW optimizer(model.parameters());
        for (int step = 0; step < 3; ++step)
          optimizer.step(backward(sum(model(randn({1, layer_width})))));
      }));
    };
    const double replicated = peak(false);
    const double sharded = peak(true);
    if (world.rank() == 0 && count_from("WEFT_TEST_FIGURES", 0) > 0)
      MESSAGE("sharded ", sharded, " replicated ", replicated);
    CHECK(replicated >= 4 * 24 * block_bytes);
    CHECK(sharded <= 0.35 * replicated);
  });
}

TEST_CASE("backward barriers limit the sync buffers to two blocks, or to one without overlap" *
          cpu_only()) {
  on_ranks({2}, [](const dist::Group& world) {
    const auto blocks_in_buffers = [&](int depth, bool with_barriers, bool overlap) {
      const dist::Group group = dist::init({.bucket_bytes = 1 << 30, .overlap = overlap});
      nn::Sequential model = blocks(depth, with_barriers);
      model.shard(group);
      std::int64_t most = 0;
      for (const nlohmann::json& event : events_of(model, group)) {
        if (event["name"] == "sync buffers")
          most = std::max(most, event["args"]["bytes"].get<std::int64_t>());
      }
      if (with_barriers) {
        // Beside the buffers: this rank's gradients, the gathered weights, and one block's
        // gradient.
        const std::int64_t held = overlap ? 2 : 1;
        const std::int64_t peak = peak_of([&] {
          optim::global_norm(backward(sum(model(randn({1, layer_width})))));
        });
        CHECK(peak <= (depth / 2 + 2 * held + 2) * block_bytes);
      }
      return dist::broadcast(scalar(static_cast<double>(most) / block_bytes), world).item<double>();
    };
    CHECK(blocks_in_buffers(8, false, true) == 8);
    for (const int depth : {8, 32}) {
      CHECK(blocks_in_buffers(depth, true, true) == 2);
      CHECK(blocks_in_buffers(depth, true, false) == 1);
    }
  });
}

TEST_CASE("a timeline's table has each op's calls and memory, forward and backward") {
  const Tensor x = variable(ones({512, 512}));  // 1 MiB
  const TemporaryFolder here;
  dist::Timeline timeline({}, {.wait_for_gpu = true});
  backward(sum(exp(exp(transpose(x, 0, 1)))));
  timeline.save(here / "trace.json");
  const auto row = [table = timeline.table()](const std::string& name) {
    std::istringstream cells(table.substr(table.find("\n" + name + "  ") + name.size() + 1));
    Values numbers(4);
    char percent = 0;
    cells >> numbers[0] >> numbers[1] >> numbers[2] >> percent >> numbers[3];
    return Values{numbers[0], numbers[3]};
  };
  CHECK(row("exp") == Values{2, 2});
  CHECK(row("exp, backward") == Values{2, 2});
  CHECK(row("permute") == Values{1, 0});
  CHECK(read_file(here / "trace.json") ==
        has(R"("args":{"allocated":1048576})", R"("name":"memory")"));
}

TEST_CASE("the timeline shows each rank's ops, and a bucket for each barrier" * cpu_only()) {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model = blocks(3, false);
    model.replicate(world);
    const auto count = [](const nlohmann::json& events, int rank, const std::string& start) {
      return std::ranges::count_if(events, [&](const nlohmann::json& event) {
        return event["pid"] == rank && event["name"].get<std::string>().starts_with(start);
      });
    };
    const nlohmann::json merged = events_of(model, world);
    nn::backward_barrier(model[0]);  // whose input needs no gradient
    const nlohmann::json parted = events_of(model, world);
    for (int rank = 0; rank < 2 && world.rank() == 0; ++rank) {
      CHECK(count(merged, rank, "forward") == 1);
      CHECK(count(merged, rank, "gelu") == 6);  // forward and backward
      CHECK(count(merged, rank, "reduce gradients") == 1);
      CHECK(count(parted, rank, "reduce gradients") == 2);
    }
    const dist::Timeline first(world);
    CHECK(error_of([&] { dist::Timeline{world}; }) == has("another one is recording"));
  });
}

TEST_CASE(
    "a later pass leaves the buckets of an earlier one alone, whatever their sizes and dtypes") {
  on_ranks({2},
           [](const dist::Group& world) {
             const std::vector<Tensor> all{variable(ones({3})), variable(ones({100}, f64)),
                                           variable(ones({2}, f64))};
             dist::replicate(all, world);
             const auto pass = [&](double scale) {
               return backward(averaged((sum(all[0]).to(DType::f64) + sum(all[1]) + sum(all[2])) *
                                            scale * (1 + 2 * world.rank()),
                                        world));
             };
             const Gradients first = pass(1);
             const Gradients second = pass(5);
             for (const Tensor& x : all) {
               CHECK(values(second[x]) == Values(x.size(), 10));
               CHECK(values(first[x]) == Values(x.size(), 2));
             }
           },
           {.bucket_bytes = 64});
}

TEST_CASE("micro-batches keep one chunk's activations" * cpu_only()) {
  nn::Sequential model = nn::small_encoder(1, 28, nn::Norm::group);
  const Tensor x = randn({512, 1, 28, 28});
  const std::int64_t whole = peak_of([&] { backward(sum(square(model(x)))); });
  const std::int64_t chunked =
      peak_of([&] { backward(sum(square(nn::in_micro_batches(model, x, {}, {.size = 32})))); });
  CHECK(chunked < whole / 5);
}

}  // namespace weft::test
