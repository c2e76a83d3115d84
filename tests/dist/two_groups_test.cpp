// Variables with placements on two groups: HSDP, and shards of tensor-parallel parts.
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "tests/dist/optimizers.h"

namespace weft::test {
namespace {

/// Two machines of two ranks each.
struct Grid {
  explicit Grid(const dist::Group& all)
      : world(all), within(all.split(all.rank() / 2)), across(all.split(all.rank() % 2)) {}

  static constexpr int spellings = 4;

  void place(nn::Module& model, int spelling) const {
    const dist::Group& replicas = spelling % 2 == 0 ? across : world;
    if (spelling % spellings >= 2) model.replicate(replicas);
    model.shard(within);
    if (spelling % spellings < 2) model.replicate(replicas);
  }

  dist::Group world;
  dist::Group within;
  dist::Group across;
};

class Gain : public nn::Cloneable<Gain> {
 public:
  Tensor forward(const Tensor& x) override { return x * gain_; }
  Gain blank() const { return {}; }

 private:
  void declare(nn::Members& members) override { members.parameter("gain", gain_); }
  Tensor gain_ = variable(1 + rand({}));
};

/// It has a scalar, buffers, a norm with no weights, and a layer whose second shard is empty.
nn::Sequential uneven_network(std::uint64_t seed = 0) {
  manual_seed(seed);
  nn::Sequential model{nn::backward_barrier(nn::Sequential{nn::Conv2d(2, 5, 2, {.bias = false}),
                                                           nn::BatchNorm(5), nn::ReLU()}),
                       nn::Flatten(),
                       nn::backward_barrier(nn::Linear(20, 3)),
                       nn::GELU(),
                       nn::BatchNorm(3, {.affine = false}),
                       nn::Linear(3, 1),
                       Gain()};
  model.to(DType::f64);
  return placed(std::move(model));
}

nn::Sequential split_network(const dist::Group& layer, std::int64_t hidden = 5) {
  manual_seed(3);
  nn::Sequential model{
      nn::Linear(3, 4),
      nn::backward_barrier(nn::Sequential{nn::ColumnLinear(4, hidden, layer), nn::GELU(),
                                          nn::RowLinear(hidden, 3, layer)}),
      nn::ColumnLinear(3, 3, layer), nn::RowLinear(3, 2, layer)};
  model.to(DType::f64);
  return placed(std::move(model));
}

Tensor loss_of(nn::Module& model, const Tensor& x, const dist::Group& group) {
  const dist::Share own = group.share(x.shape()[0]);
  return sum(dist::batch_mean(sin(model(slice(x, 0, own.begin, own.end))), group));
}

void step_on(nn::Module& model, optim::Optimizer& optimizer, const Tensor& x,
             const dist::Group& group) {
  optimizer.step(optim::clip_by_norm(backward(loss_of(model, x, group)), 0.05));
}

std::vector<std::shared_ptr<ProcessGroup>> groups_in(const Tensor& variable) {
  return groups_of(*TensorImpl::of(variable).record);
}

}  // namespace

TEST_CASE("HSDP matches one process with every optimizer, however it is spelled") {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    for (int kind = 0; kind < optimizers; ++kind) {
      CAPTURE(kind);
      nn::Sequential alone = uneven_network();
      const Tensor x = randn({7, 2, 3, 3}, f64);
      nn::Sequential model = uneven_network(world.rank());
      grid.place(model, kind);
      CHECK(dist::local_part(model.parameters()[0]).shape()[0] == 3 - grid.within.rank());
      const auto reference = optimizer_for(alone, kind);
      const auto optimizer = optimizer_for(model, kind);

      nn::Sequential own_teacher = alone.clone();
      nn::Sequential teacher = model.clone();
      grid.place(teacher, kind);
      optim::MovingAverage own_average(own_teacher, alone);
      optim::MovingAverage average(teacher, model);
      for (int i = 0; i < 2; ++i) {
        step_on(alone, *reference, x, {});
        step_on(model, *optimizer, x, world);
        own_average.update(0.5);
        average.update(0.5);
        CHECK(gap(model.state_dict(), alone.state_dict()) < 1e-12);
        CHECK(gap(optimizer->state_dict(), reference->state_dict()) < 1e-12);
        CHECK(gap(average.state_dict(), own_average.state_dict()) < 1e-12);
        model.load_state_dict(alone.state_dict());
        optimizer->load_state_dict(reference->state_dict());
      }
    }
  });
}

TEST_CASE("HSDP weights accumulated gradients by their counts, even where a machine has none") {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    const auto after_step = [&](const dist::Group& group, const std::vector<std::int64_t>& rows) {
      manual_seed(1);
      const Tensor w = variable(randn({3, 2}, f64));
      const Tensor gain = variable(randn({}, f64));
      const Tensor x = rows_of(randn({9, 2}, f64), rows, group);
      if (group.size() > 1) {
        dist::shard({w, gain}, grid.within);
        dist::replicate({w, gain}, grid.across);
      }
      detach(w);  // which gathers it, so that the ranks may make different numbers of passes
      Gradients total;
      for (std::int64_t begin = 0; begin < x.shape()[0]; begin += 2) {
        const Tensor chunk = slice(x, 0, begin, std::min(begin + 2, x.shape()[0]));
        total.accumulate(backward(mean(sin(gain * linear(chunk, w))), {.reduce = false}),
                         static_cast<double>(chunk.shape()[0]));
      }
      optim::SGD({w, gain}, {.lr = 1}).step(total);
      return NamedTensors{{"w", detach(w)}, {"gain", detach(gain)}};
    };
    CHECK(gap(after_step(world, {5, 2, 1, 1}), after_step({}, {9})) < 1e-13);
    CHECK(gap(after_step(world, {0, 0, 6, 3}), after_step({}, {9})) < 1e-13);
  });
}

TEST_CASE("a batch norm whose bare variables are on two groups uses the whole batch") {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    nn::BatchNorm alone = placed(nn::BatchNorm(3));
    alone.to(DType::f64);
    nn::BatchNorm norm = alone.clone();
    dist::replicate(norm.parameters(), grid.across);
    dist::shard(norm.parameters(), grid.within);
    const Tensor x = randn({7, 3}, f64);
    CHECK(gap(dist::whole_gradient(backward(loss_of(norm, x, world)), norm.weight),
              backward(loss_of(alone, x, {}))[alone.weight]) < 1e-12);
  });
}

TEST_CASE("an overflow on one machine makes both skip the step") {
  if (!has_bf16()) return;
  on_ranks({4}, [](const dist::Group& world) {
    const Tensor w = variable(ones({2, 1}));
    dist::shard({w}, world.split(world.rank() / 2));
    dist::replicate({w}, world);
    optim::AdamW optimizer({w});
    const MixedPrecision precision(world.rank() == 3);
    const Tensor x = tensor<float>({world.rank() == 3 ? INFINITY : 1, 1}, {1, 2});
    optimizer.step(backward(sum(dist::batch_mean(matmul(x, w).to(DType::f32), world))));
    CHECK(optimizer.skipped_steps() == 1);
    CHECK(values(w) == Values{1, 1});
  });
}

TEST_CASE("a step of HSDP sends between the machines at most 2.2 times the parameters' bytes" *
          cpu_only()) {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    for (int spelling = 0; spelling < Grid::spellings; ++spelling) {
      nn::Sequential model;
      for (int i = 0; i < 4; ++i) model.add(nn::backward_barrier(nn::Linear(128, 128)));
      grid.place(model, spelling);
      optim::AdamW optimizer(model.parameters());
      const auto groups = groups_in(model.parameters()[0]);
      REQUIRE(groups.size() == 2);
      CHECK(groups[0] == dist::GroupImpl::of(grid.within));
      // All that the world sends counts, though a third of it stays within a machine.
      const auto sent = [&] {
        return dist::bytes_sent_by(std::static_pointer_cast<dist::GroupImpl>(groups[1])) +
               dist::bytes_sent_by(dist::GroupImpl::of(world));
      };
      step_on(model, optimizer, randn({4, 128}), world);  // the first also compares the replicas
      const std::int64_t before = sent();
      step_on(model, optimizer, randn({4, 128}), world);
      const double share = static_cast<double>(sent() - before) / (4 * (128 * 128 + 128) * 4);
      const auto ratio = dist::all_reduce(scalar(share), world).item<double>();
      if (world.rank() == 0 && count_from("WEFT_TEST_FIGURES", 0) > 0) MESSAGE("sent ", ratio);
      CHECK(ratio >= 2);
      CHECK(ratio <= 2.2);
    }
  });
}

TEST_CASE("HSDP is plain sharding on one machine, and plain replication with one rank on each") {
  on_ranks({2}, [](const dist::Group& world) {
    for (int spelling = 0; spelling < 2 * Grid::spellings; ++spelling) {
      CAPTURE(spelling);
      Grid grid(world);
      if (spelling >= Grid::spellings) std::swap(grid.within, grid.across);
      nn::Sequential alone = uneven_network();
      nn::Sequential model = uneven_network();
      grid.place(model, spelling);
      CHECK(groups_in(model.parameters()[0]).size() == 1);
      CHECK(dist::local_part(model.parameters()[0]).shape()[0] == grid.within.share(5).size());
      const Tensor x = randn({5, 2, 3, 3}, f64);
      step_on(alone, *optimizer_for(alone, 0), x, {});
      step_on(model, *optimizer_for(model, 0), x, world);
      CHECK(gap(model.state_dict(), alone.state_dict()) < 1e-12);
    }
  });
}

TEST_CASE("two groups that form no grid are an error, and leave the variables as they were") {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    const Tensor w = variable(ones({4}));
    dist::shard({w}, grid.within);
    // Ranks 0 and 3 hold different rows.
    const dist::Group twisted = world.split(world.rank() % 3 == 0 ? 0 : 1);
    CHECK(error_of([&] { dist::replicate({w}, twisted); }) == has("grid", "rank % n"));
    CHECK(error_of([&] { dist::shard({w}, world); }) == has("sharded over", "use replicate()"));
    CHECK(groups_in(w).size() == 1);

    const Tensor everywhere = variable(ones({4}));
    dist::shard({everywhere}, world);
    CHECK(error_of([&] { dist::replicate({everywhere}, grid.within); }) == has("grid"));
    const Tensor replica = variable(ones({4}));
    dist::replicate({replica}, world);
    CHECK(error_of([&] { dist::replicate({replica}, grid.within); }) == has("already belongs"));
    const Tensor part = dist::partition(ones({4}), 0, grid.within);
    CHECK(error_of([&] { dist::shard({part}, grid.across); }) == has("partitioned over"));
  });
}

TEST_CASE("a tensor-parallel part is sharded over the ranks that hold it") {
  on_ranks({4}, [](const dist::Group& world) {
    const Grid grid(world);
    for (int kind = 0; kind < optimizers - 1; ++kind) {
      CAPTURE(kind);
      const std::int64_t hidden = kind % 2 == 0 ? 5 : 1;  // one leaves an empty part
      nn::Sequential alone = split_network({}, hidden);
      nn::Sequential model = split_network(grid.within, hidden);
      const auto reference = optimizer_for(alone, kind);
      const auto optimizer = optimizer_for(model, kind);
      const Tensor x = randn({5, 3}, f64);
      model.replicate(world);
      for (int i = 0; i < 3; ++i) {
        if (i == 1) model.shard(world);  // so there is state to shard
        step_on(alone, *reference, x, {});
        step_on(model, *optimizer, x, grid.across);
        CHECK(gap(model.clone().state_dict(), alone.state_dict()) < 1e-12);
        CHECK(gap(optimizer->state_dict(), reference->state_dict()) < 1e-12);
        model.load_state_dict(alone.state_dict());
        optimizer->load_state_dict(reference->state_dict());
      }
      const Tensor part = model.named_parameters().at("3.weight");
      CHECK(part.shape() == Shape{2, 2 - grid.within.rank()});
      CHECK(dist::local_part(part).shape() == Shape{1, 2 - grid.within.rank()});
      CHECK(groups_in(part).size() == 2);
      CHECK(gap(dist::whole_gradient(backward(loss_of(model, x, grid.across)), part),
                backward(loss_of(alone, x, {}))[alone.named_parameters().at("3.weight")]) < 1e-12);
    }
  });
}

TEST_CASE("tensor parallelism, sharding and replication combine on eight ranks" * cpu_only()) {
  on_ranks({8}, [](const dist::Group& world) {
    const dist::Group layer = world.split(world.rank() / 2);
    const dist::Group data = world.split(world.rank() % 2);
    const dist::Group machine = world.split(world.rank() / 4);
    nn::Sequential alone = split_network({});
    nn::Sequential model = nn::build_sharded(machine, [&] { return split_network(layer); });
    model.replicate(world);
    CHECK(groups_in(model.named_parameters().at("3.weight")).size() == 3);
    const Tensor x = randn({7, 3}, f64);
    step_on(alone, *optimizer_for(alone, 3), x, {});
    step_on(model, *optimizer_for(model, 3), x, data);
    CHECK(gap(model.state_dict(), alone.state_dict()) < 1e-12);
  });
}

}  // namespace weft::test
