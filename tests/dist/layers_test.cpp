// The promise, for dropout, recomputation, the supervised losses and mixed precision.
#include <numeric>
#include <thread>

#include "tests/support/support.h"

namespace weft::test {

TEST_CASE(
    "a head that is replaced after replicate or shard is refused until it is replicated too") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool sharded : {false, true}) {
      nn::ResNet model = placed(nn::ResNet({.blocks = {1}, .width = 2}, {.classes = 0}));
      sharded ? model.shard(world) : model.replicate(world);
      model.fc = placed(nn::Linear(model.feature_count(), 3));
      const Tensor x = randn({2, 3, 8, 8}) + world.rank();
      CHECK(error_of([&] { model(x); }) == has("'fc.weight'", "before replicate()"));
      nn::Lambda wrapper([&](const Tensor& images) { return model(images); });
      CHECK(error_of([&] { wrapper(x); }) == has("'fc.weight'"));
      model.fc->replicate(world);
      const Tensor both = dist::all_gather(backward(mean(square(model(x))))[model.fc->bias], world);
      CHECK(values(slice(both, 0, 0, 3)) == values(slice(both, 0, 3, 6)));
      CHECK(model.clone().state_dict().contains("fc.bias"));
      const Tensor bias = model.fc->bias;
      model.fc->bias = 2 * bias;  // a computed weight is no variable of this rank's own
      CHECK(backward(mean(model(x))).contains(bias));
    }
  });
}

TEST_CASE("dropout, recomputation and every loss give one process's gradient on unequal shares") {
  on_ranks({3}, [](const dist::Group& world) {
    const auto results_on = [&](const dist::Group& group, const std::vector<std::int64_t>& rows) {
      manual_seed(0);
      const auto mine = [&](const Tensor& whole) { return rows_of(whole, rows, group); };
      const Tensor x = mine(randn({5, 3}, f64));
      const Tensor targets = mine(softmax(randn({5, 4}, f64), 1));
      const Tensor labels = mine(tensor<std::int64_t>({-1, -1, 3, 0, 2}));
      nn::Sequential model =
          placed(nn::Sequential{nn::Linear(3, 6), nn::BatchNorm(6), nn::Dropout(0.3),
                                nn::Linear(6, 4), nn::StochasticDepth(0.2)});
      model.to(DType::f64);
      model.replicate(group);
      manual_seed(group.rank());

      const std::int64_t begin = std::reduce(rows.begin(), rows.begin() + group.rank());
      const SampleScope samples(
          {.seed = 0, .step = 1, .begin = begin, .end = begin + rows[group.rank()]});
      const auto loss_of = [&](const Tensor& input) {
        const Tensor y = model(input) + 0.1;
        return add_all(
            {losses::cross_entropy(y, labels, group, {.label_smoothing = 0.1, .ignore_index = -1}),
             losses::cross_entropy(y, targets, group), losses::mse(y, targets, group),
             losses::l1(y, targets, group), losses::huber(y, targets, group),
             losses::binary_cross_entropy_with_logits(y, targets, group),
             losses::kl_divergence(y, targets, group), losses::cosine(y, targets, group),
             sum(square(dist::all_gather(y, group)))});
      };
      // The ranks need not even agree on whether they recompute.
      const Tensor loss = group.rank() == 0 ? loss_of(x) : recompute(loss_of, x);
      const NamedTensors gradients = named(backward(loss), model);
      return std::tuple{loss, gradients, model.state_dict()};
    };
    const auto [loss, gradients, state] = results_on(world, {3, 0, 2});
    const auto [whole_loss, whole_gradients, whole_state] = results_on({}, {5});
    CHECK(gap(loss, whole_loss) < 1e-13);
    CHECK(gap(gradients, whole_gradients) < 1e-12);
    CHECK(gap(state, whole_state) < 1e-13);
  });
}

TEST_CASE("in bf16, clipping waits for the gradient reduction") {
  if (!has_bf16()) return;
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool reduce : {true, false}) {
      const Tensor w = variable(zeros({2}));
      dist::replicate({w}, world);
      const MixedPrecision precision;
      const Tensor own =
          matmul(w, world.rank() == 0 ? tensor<float>({6, 0}) : tensor<float>({0, 8}));
      const Tensor loss = mean(unsqueeze(own, 0));
      CHECK(own.dtype() == DType::bf16);
      if (world.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      const Gradients gradients = backward(loss, {.reduce = reduce});
      CHECK(optim::global_norm(gradients).item<double>() == 5);
      CHECK(gap(values(optim::clip_by_norm(gradients, 1)[w]), {0.6, 0.8}) < 1e-7);
    }
  });
}

TEST_CASE("if one rank overflows, all skip the step, even one that used no bf16") {
  if (!has_bf16()) return;
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool reduce : {true, false}) {
      const Tensor w = variable(ones({1}));
      dist::replicate({w}, world);
      optim::SGD sgd({w}, {.lr = 0.25, .momentum = 0.5});
      const MixedPrecision precision(world.rank() == 0);
      for (const double on_first : {double{INFINITY}, 1.0})
        sgd.step(backward(mean(matmul(w, full({1, 1}, world.rank() == 0 ? on_first : 3))),
                          {.reduce = reduce}));
      CHECK(w.item<double>() == 0.5);
      CHECK(sgd.skipped_steps() == 1);
    }
  });
}

TEST_CASE("an overflow in one rank's own variable stops no replicated one") {
  if (!has_bf16()) return;
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor shared = variable(ones({1}));
    const Tensor own = variable(ones({1}));
    dist::replicate({shared}, world);
    dist::keep_local({own});
    optim::SGD sgd({own, shared}, {.lr = 0.5});
    const MixedPrecision precision;
    sgd.step(backward(mean(matmul(shared, ones({1})) + own * (world.rank() == 0 ? INFINITY : 2))));
    CHECK(shared.item<double>() == 0.5);
    CHECK(own.item<double>() == (world.rank() == 0 ? 1 : 0.5));

    nn::Linear layer(1, 1);
    layer.replicate(world);
    CHECK(error_of([&] { nn::WeightNorm(std::move(layer)); }) == has("before replicate()"));
  });
}

TEST_CASE("a weight norm can be cloned once it is replicated or sharded") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool shard : {false, true}) {
      nn::WeightNorm layer(nn::Linear(3, 4));
      shard ? layer.shard(world) : layer.replicate(world);
      const nn::WeightNorm copy = layer.clone();
      CHECK(copy.weight_v.to_vector<float>() ==
            layer.state_dict().at("weight_v").to_vector<float>());
    }
  });
}

TEST_CASE("collectives accumulate bf16 in f32") {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor x = variable(full({1}, world.rank() == 0 ? 256 : 1, {.dtype = DType::bf16}));
    CHECK(dist::all_reduce(x, world).item<double>() == 258);
    const Tensor gathered = dist::all_gather(x, world);
    CHECK(values(gathered) == Values{256, 1, 1});
    CHECK(vjp(gathered, 3 * expand(detach(x), {3}))[x].item<double>() ==
          258);  // the output counts once
    dist::replicate({x}, world);
    CHECK(error_of([&] { backward(sum(x)); }) == has("bf16", "MixedPrecision"));
  });
}

}  // namespace weft::test
