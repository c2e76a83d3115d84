// Sharded and partitioned variables: their gradients, their optimizers, and their saved state.
#include "tests/dist/optimizers.h"

namespace weft::test {
namespace {

nn::Sequential small_network() {
  manual_seed(3);
  nn::Sequential model{nn::backward_barrier(nn::Sequential{nn::Conv2d(2, 5, 2, {.bias = false}),
                                                           nn::BatchNorm(5), nn::ReLU()}),
                       nn::Flatten(), nn::backward_barrier(nn::Linear(20, 4)), nn::GELU(),
                       nn::Linear(4, 2)};
  model.to(DType::f64);
  return placed(std::move(model));
}

nn::Sequential parallel_network(const dist::Group& ranks) {
  manual_seed(3);
  nn::Sequential model{nn::Linear(3, 4), nn::ColumnLinear(4, 5, ranks), nn::GELU(),
                       nn::RowLinear(5, 2, ranks)};
  model.to(DType::f64);
  return placed(std::move(model));
}

void step(nn::Module& model, optim::Optimizer& optimizer, const Tensor& x,
          const dist::Group& group) {
  const dist::Share own = group.share(x.shape()[0]);
  const Tensor loss = sum(dist::batch_mean(sin(model(slice(x, 0, own.begin, own.end))), group));
  optimizer.step(optim::clip_by_norm(backward(loss), 0.05));
}

}  // namespace

TEST_CASE("the gradient norm counts every shard, and a replica once") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(tensor<double>({3, 4}));
    const Tensor replica = variable(w);
    dist::shard({w}, world);
    dist::replicate({replica}, world);
    CHECK(values(dist::local_part(w)) == Values{3.0 + world.rank()});

    const Gradients g = backward(sum(square(w)) / 2);
    CHECK(optim::clip_by_norm(g, 1)[w].item<double>() ==
          doctest::Approx(world.rank() == 0 ? 0.6 : 0.8).epsilon(1e-15));
    CHECK(values(dist::whole_gradient(g, w)) == Values{3, 4});
    CHECK(optim::global_norm(backward(sum(square(replica)) / 2)).item<double>() == 5);
    CHECK(optim::global_norm(
              backward(sum(w * replica) * 0.5 + sum(w * w) * 0.25 + sum(replica * replica) * 0.25))
              .item<double>() == std::sqrt(50));

    optim::LARS({w}, {.lr = 0.1, .trust = 1}).step(backward(sum(w * tensor<double>({8, 6}))));
    CHECK(gap(values(w), {2.6, 3.7}) < 1e-15);
  });
}

TEST_CASE("an overflow in one rank's shard makes every rank skip the step") {
  if (!has_bf16()) return;
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(ones({2, 1}));
    dist::shard({w}, world);
    optim::AdamW optimizer({w});
    const MixedPrecision precision;
    optimizer.step(
        backward(sum(matmul(tensor<float>({world.rank() == 0 ? INFINITY : 1, 1}, {1, 2}), w))));
    CHECK(optimizer.skipped_steps() == 1);
    CHECK(values(w) == Values{1, 1});
    CHECK(values(optimizer.state_dict().at("0.state0")) == Values{0, 0});
  });
}

TEST_CASE("every optimizer on shards matches one process, and saves and loads its whole state") {
  on_ranks({3}, [](const dist::Group& world) {
    for (int kind = 0; kind < optimizers; ++kind) {
      CAPTURE(kind);
      nn::Sequential alone = small_network();
      nn::Sequential sharded = small_network();
      const auto reference = optimizer_for(alone, kind);
      const auto optimizer = optimizer_for(sharded, kind);
      const Tensor x = randn({5, 2, 3, 3}, f64);
      step(alone, *reference, x, {});
      step(sharded, *optimizer, x, {});  // so there is state to shard
      sharded.shard(world);
      step(alone, *reference, x, {});
      step(sharded, *optimizer, x, world);
      CHECK(gap(sharded.state_dict(), alone.state_dict()) < 1e-12);

      nn::Sequential resumed = small_network();
      resumed.shard(world);
      const auto later = optimizer_for(resumed, kind);
      resumed.load_state_dict(sharded.state_dict());
      later->load_state_dict(optimizer->state_dict());
      step(alone, *reference, x, {});
      step(resumed, *later, x, world);
      CHECK(gap(resumed.clone().state_dict(), alone.state_dict()) < 1e-12);
      CHECK(gap(later->state_dict(), reference->state_dict()) < 1e-12);
    }
  });
}

TEST_CASE("tensor parallelism matches one process, alone and inside data parallelism") {
  on_ranks({2, 4}, [](const dist::Group& world) {
    const dist::Group layer = world.split(world.rank() / 2);
    const dist::Group data = world.split(world.rank() % 2);
    for (int kind = 0; kind < optimizers - 1; ++kind) {
      CAPTURE(kind);
      nn::Sequential alone = parallel_network({});
      nn::Sequential parallel = parallel_network(layer);
      const Tensor x = randn({5, 3}, f64);
      CHECK(error_of([&] { parallel(x); }) == has("ColumnLinear", "replicate()"));
      kind % 2 == 0 ? parallel.replicate(world) : parallel.shard(world);
      CHECK(parallel.named_parameters().at("1.weight").shape() == Shape{3 - layer.rank(), 4});
      const auto reference = optimizer_for(alone, kind);
      const auto optimizer = optimizer_for(parallel, kind);
      for (int i = 0; i < 2; ++i) {
        step(alone, *reference, x, {});
        step(parallel, *optimizer, x, data);
        CHECK(gap(parallel.clone().state_dict(), alone.state_dict()) < 1e-12);
        CHECK(gap(optimizer->state_dict(), reference->state_dict()) < 1e-12);
        parallel.load_state_dict(alone.state_dict());
        optimizer->load_state_dict(reference->state_dict());
      }
    }
  });
}

TEST_CASE("sharding survives a conversion, a load, and any way of calling the module") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model{nn::Linear(1, 2, {.bias = false})};
    if (world.rank() == 0) model.load_state_dict({{"0.weight", zeros({2, 1})}});
    model.shard(world);
    model.to(DType::f64);
    model.to(device());
    model.load_state_dict({{"0.weight", ones({2, 1})}});
    const Tensor w = model.parameters()[0];
    const Tensor x = full({1, 1}, 1 + 2 * world.rank(), f64);
    for (const Tensor& y : {model(x), model[0](x), model[0].forward(x), linear(x, w)})
      CHECK(values(backward(sum(mean(y, 0)))[w]) == Values{2});
  });
}

TEST_CASE(
    "backward gathers the weights that the forward used, even after a step, and to any order") {
  on_ranks({2}, [](const dist::Group& world) {
    const auto gradient = [&](const dist::Group& group) {
      nn::Sequential model = small_network();
      model.shard(group);
      const dist::Share own = group.share(3);
      const Tensor x = variable(slice(randn({3, 2, 3, 3}, f64), 0, own.begin, own.end));
      const Tensor output = sum(sin(model(x)));
      for (const Tensor& parameter : model.parameters()) assign(parameter, zeros_like(parameter));
      const Tensor slope =
          vjp(output, scalar(1), {.with_respect_to = {x}, .differentiable = true})[x];
      const Tensor first = model.parameters()[0];
      return dist::whole_gradient(backward(sum(dist::batch_mean(square(slope), group))), first);
    };
    CHECK(gap(gradient(world), gradient({})) < 1e-12);
  });
}

TEST_CASE("built-in models shard by blocks, and a moving average follows them") {
  on_ranks({2}, [](const dist::Group& world) {
    const auto step = [](nn::Module& model, const nn::Portion& own) {
      return backward(sum(dist::batch_mean(sin(model(own.batch[0])), own.group)));
    };
    const auto resnet = [](const dist::Group&) {
      return nn::ResNet({.blocks = {1, 1}, .width = 2}, {.classes = 3});
    };
    const auto vit = [](const dist::Group&) {
      return nn::ViT({.width = 4, .depth = 2, .heads = 2}, {.classes = 3, .size = 8, .patch = 4});
    };
    CHECK(nn::check_split(resnet, step, {randn({5, 3, 8, 8})}, world, {.shard = true}).gap < 1e-10);
    CHECK(nn::check_split(vit, step, {randn({5, 3, 8, 8})}, world, {.shard = true}).gap < 1e-10);

    const auto grouped = [](const dist::Group&) {
      return nn::ResNet({.blocks = {1, 1}, .width = 3}, {.classes = 3, .norm = nn::Norm::group});
    };
    const auto chunked = [](nn::Module& model, const nn::Portion& own) {
      const Tensor y =
          nn::in_micro_batches(model, own.batch[0], own.group, {own.micro_batch.value_or(5)});
      return backward(sum(square(dist::batch_mean(y, own.group))));
    };
    CHECK(nn::check_split(grouped, chunked, {randn({5, 3, 8, 8})}, world, {.micro_batch = 2}).gap <
          1e-10);

    nn::Linear student = placed(nn::Linear(1, 3));
    student.shard(world);
    nn::Linear teacher = student.clone();
    teacher.shard(world);
    assign(teacher.bias, zeros({3}));
    assign(student.bias, tensor<float>({2, 4, 6}));
    optim::MovingAverage(teacher, student).update(0.5);
    CHECK(values(teacher.bias) == Values{1, 2, 3});
  });
}

TEST_CASE("misuse of shards is an error that names it") {
  on_ranks({2}, [](const dist::Group& world) {
    const auto error_with = [&](const std::function<void(nn::Linear&, const dist::Group&)>& act) {
      const dist::Group group = dist::init();
      nn::Linear layer = placed(nn::Linear(2, 2));
      layer.shard(group);
      return error_of([&] {
        act(layer, group);
        group.leave();
      });
    };
    CHECK(error_with([](auto& layer, auto&) { nn::backward_barrier(layer); }) ==
          has("before shard()"));
    CHECK(error_with([&](auto& layer, auto&) {
            if (world.rank() == 0) layer.state_dict();
          }) == has("rank 0 calls gather sharded variables", "rank 1 calls leave"));
    CHECK(error_with([&](auto& layer, auto&) {
            if (world.rank() == 0) assign(layer.bias, ones({2}));
            layer(ones({1, 2}));
          }) == has("ranks disagree", "writes"));
    CHECK(error_with([&](auto& layer, auto&) {
            Gradients total;
            total.accumulate(backward(sum(layer(ones({1, 2})))), 1);
            total.accumulate(backward(sum(layer(ones({1, 2}))), {.reduce = false}), 1);
          }) == has("give every backward pass {.reduce = false}"));
  });
}

}  // namespace weft::test
