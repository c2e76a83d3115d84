// LocalSGD and DiLoCo among fixed workers, against arithmetic on plain numbers.
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The gradient that takes `amount` off each variable, at rate 1, however many ranks share it.
Gradients push(const std::vector<Tensor>& variables, double amount) {
  std::vector<Tensor> sums;
  sums.reserve(variables.size());
  for (const Tensor& w : variables) sums.push_back(amount * sum(w));
  return backward(add_all(sums));
}

bool is_all(const Tensor& x, double wanted) { return values(x) == Values(x.size(), wanted); }

void check_same_on_all(const Tensor& x, const dist::Group& world) {
  const Tensor own = unsqueeze(detach(x).to(DType::f64), 0);
  CHECK(values(own) == values(dist::broadcast(own, world)));
}

/// Worker k fits three variables to targets of its own, and sees k + 1 samples a step.
const std::vector<std::int64_t> sizes{5, 3, 2};
double start(int i) { return std::sin(1.0 + i); }
double target(int worker, int step, int i) { return std::cos(3.0 * worker + 0.7 * step + i); }

struct Fit {
  Fit(const dist::Workers& all, const optim::RoundOptions& options, bool shards = false)
      : workers(all),
        w(made(all.group(), shards)),
        inner(w, {.lr = 0.1, .weight_decay = 0.1}),
        diloco(w, inner, all, options) {}

  static std::vector<Tensor> made(const dist::Group& group, bool shards) {
    Values first(10);
    for (int i = 0; i < 10; ++i) first[i] = start(i);
    std::vector<Tensor> all = split_sizes(tensor<double>(first), sizes);
    for (Tensor& part : all) part = variable(part);
    shards ? dist::shard(all, group) : dist::replicate(all, group);
    return all;
  }

  std::vector<optim::Round> step() {
    Values targets(10);
    for (int i = 0; i < 10; ++i)
      targets[i] = target(workers.place(), static_cast<int>(diloco.steps_done()), i);
    const Tensor loss = sum(square(square(cat(w) - tensor<double>(targets))));
    return diloco.step(backward(loss), workers.place() + 1);
  }
  void run_to(std::int64_t last) {
    while (diloco.steps_done() < last) step();
  }
  Values weights() const { return values(cat(w)); }

  dist::Workers workers;
  std::vector<Tensor> w;
  optim::AdamW inner;
  optim::DiLoCo diloco;
};

/// Algorithm 1 of DiLoCo, and with fragments algorithm 2 of Streaming DiLoCo, for one element.
/// Its rounds begin after steps `first`, `first + period` and so on.
Values by_the_papers(int i, int workers, int steps, int first, int period, int delay,
                     double blend) {
  Values w(workers, start(i));
  Values m(workers);
  Values v(workers);
  double anchor = start(i);
  double velocity = 0;
  double delta = 0;
  for (int t = 1; t <= steps; ++t) {
    for (int k = 0; k < workers; ++k) {
      const double g = 4 * std::pow(w[k] - target(k, t - 1, i), 3);
      m[k] = 0.9 * m[k] + 0.1 * g;
      v[k] = 0.999 * v[k] + 0.001 * g * g;
      w[k] -= 0.1 * 0.1 * w[k] + 0.1 * m[k] / (1 - std::pow(0.9, t)) /
                                     (std::sqrt(v[k] / (1 - std::pow(0.999, t))) + 1e-8);
    }
    const bool begins = t >= first && (t - first) % period == 0;
    if (begins) delta = 0;
    for (int k = 0; k < workers && begins; ++k)
      delta += (anchor - w[k]) * (k + 1) / (workers * (workers + 1) / 2.0);
    if (t < first + delay || (t - first - delay) % period != 0) continue;
    velocity = 0.9 * velocity + delta;
    anchor -= 0.7 * (delta + 0.9 * velocity);
    for (double& own : w) own = blend * own + (1 - blend) * anchor;
  }
  return w;
}

nn::Sequential small_network() {
  manual_seed(0);
  nn::Sequential model{nn::Linear(3, 4), nn::ReLU(), nn::Linear(4, 1)};
  model.to(DType::f64);
  return placed(std::move(model));
}

}  // namespace

TEST_CASE("a round averages workers at 8 and 6 to 7, however it is bucketed and sharded") {
  on_ranks({2, 4}, [](const dist::Group& whole_buckets) {
    for (const dist::Group& world : {whole_buckets, dist::init({.bucket_bytes = 64})}) {
      for (const bool shards : {false, true}) {
        CAPTURE(shards);
        const dist::Workers workers(world, world.size() / 2);
        const std::vector w{variable(scalar(10)), variable(full({1, 2}, 10, f64)),
                            variable(full({3}, 10, f64)), variable(full({5001, 3}, 10, f64))};
        shards ? dist::shard(w, workers.group()) : dist::replicate(w, workers.group());
        optim::SGD inner(w, {.lr = 1});
        optim::DiLoCo diloco(w, inner, workers, {.sync_every = 2}, optim::nesterov(1, 0));

        // The last inner gradient is the same on both, and nothing like their pseudo-gradients.
        CHECK(diloco.step(push(w, workers.place() == 0 ? 102 : 104)).empty());
        CHECK(diloco.step(push(w, -100)).size() == 1);
        for (const Tensor& each : w) CHECK(is_all(each, 7));
        for (const Tensor& each : w) CHECK(is_all(diloco.anchor(each), 7));
      }
    }
  });
}

TEST_CASE("the pseudo-gradient covers the whole round, even across a save and a load") {
  const TemporaryFolder folder;
  const auto half_a_round = [&](double first, bool resumes) {
    const std::vector w{variable(scalar(first))};
    optim::SGD inner(w, {.lr = 1});
    optim::DiLoCo diloco(w, inner, {}, {.sync_every = 2}, optim::nesterov(0.25, 0));
    if (resumes) diloco.load_state_dict(io::load_safetensors(folder / "state"));
    diloco.step(push(w, 1));
    io::save_safetensors(folder / "state", diloco.state_dict());
    return w[0].item<double>();
  };
  CHECK(half_a_round(10, false) == 9);
  CHECK(half_a_round(9, true) == 10 - 0.25 * 2);
}

TEST_CASE("with a round after every step of plain SGD, DiLoCo is data parallelism") {
  on_ranks({3}, [](const dist::Group& world) {
    nn::Sequential together = small_network();
    together.replicate(world);
    optim::SGD sgd(together.parameters(), {.lr = 0.1});
    nn::Sequential apart = small_network();
    optim::SGD inner(apart.parameters(), {.lr = 0.1});
    optim::DiLoCo diloco(apart, inner, dist::Workers(world), {.sync_every = 1},
                         optim::nesterov(1, 0));

    for (int step = 0; step < 10; ++step) {
      const Tensor x = rows_of(randn({8, 3}, f64), {5, 1, 2}, world);
      const auto errors = [&](nn::Module& model) { return square(model(x) - sum(x, 1, {true})); };
      sgd.step(backward(sum(dist::batch_mean(errors(together), world))));
      diloco.step(backward(mean(errors(apart))), static_cast<double>(x.shape()[0]));
    }
    CHECK(gap(apart.state_dict(), together.state_dict()) < 1e-12);
    CHECK(gap(apart.state_dict(), small_network().state_dict()) > 1e-2);
  });
}

TEST_CASE("three rounds match the DiLoCo paper, wherever the model and the anchor are kept") {
  on_ranks({1, 3, 4}, [](const dist::Group& world) {
    const dist::Workers workers(world, world.size() == 4 ? 2 : 1);
    Values expected;
    for (int i = 0; i < 10; ++i)
      expected.push_back(by_the_papers(i, workers.count(), 12, 4, 4, 0, 0)[workers.place()]);
    for (const int way : {0, 1, 2, 3}) {
      CAPTURE(way);
      Fit fit(workers, {.sync_every = 4, .anchor_on_host = way % 2 == 1}, /*shards=*/way >= 2);
      fit.run_to(12);
      CHECK(gap(fit.weights(), expected) < 1e-12);
      CHECK(fit.diloco.anchor(fit.w[0]).device() == (way % 2 == 1 ? Device::cpu() : device()));
      check_same_on_all(cat(fit.w), world);
    }
  });
}

TEST_CASE("fragments sync in turn, finish late and are blended in, as in Streaming DiLoCo") {
  on_ranks({2}, [](const dist::Group& world) {
    const dist::Workers workers(world);
    for (const int delay : {0, 1, 2}) {
      CAPTURE(delay);
      Fit fit(workers, {.sync_every = 7, .fragments = 3, .delay = delay, .blend = 0.25});
      std::vector<std::int64_t> begun;
      while (fit.diloco.steps_done() < 23) {
        const bool is_alone = fit.diloco.steps_alone() > 1;
        for (const optim::Round& round : fit.step()) {
          CHECK_FALSE(is_alone);
          CHECK(fit.diloco.steps_done() == round.step + delay);
          begun.push_back(round.step);
        }
      }
      begun.resize(9);
      CHECK(begun == std::vector<std::int64_t>{2, 4, 7, 9, 11, 14, 16, 18, 21});
      Values expected;
      for (int i = 0; i < 10; ++i) {
        const int first = i < 5 ? 2 : i < 8 ? 4 : 7;
        expected.push_back(by_the_papers(i, 2, 23, first, 7, delay, 0.25)[world.rank()]);
      }
      CHECK(gap(fit.weights(), expected) < 1e-12);
    }
  });
}

TEST_CASE("saved at any step, even with a round in flight, workers resume to the same bits") {
  on_ranks({4}, [](const dist::Group& world) {
    const dist::Workers workers(world, 2);
    const optim::RoundOptions options{.sync_every = 4, .steps = 9, .fragments = 2, .delay = 2};
    std::vector<NamedTensors> states;
    Values unbroken;
    {
      Fit fit(workers, options, /*shards=*/true);
      while (fit.diloco.steps_done() < 9) {
        fit.step();
        states.push_back(fit.diloco.state_dict());
      }
      unbroken = fit.weights();
      check_same_on_all(cat(fit.w), world);  // since the last step averages what is left
      CHECK(error_of([&] { fit.diloco.advance(); }) == has("all 9 steps are done"));
    }
    CHECK(states[2].contains("round.samples"));
    for (const NamedTensors& state : states) {
      Fit fit(workers, options, /*shards=*/true);
      fit.diloco.load_state_dict(state);
      fit.run_to(9);
      CHECK(fit.weights() == unbroken);
    }
  });
}

TEST_CASE("buffers and frozen variables are averaged by samples, unless they are excluded") {
  on_ranks({2}, [](const dist::Group& world) {
    const double rank = world.rank();
    const Tensor trained = variable(scalar(10 + rank));
    const Tensor teacher = variable(scalar(10), {.trainable = false});
    const Tensor count = variable(tensor<std::int64_t>({0}), {.trainable = false});
    const Tensor mask = variable(scalar(-INFINITY), {.trainable = false});
    const Tensor queue = variable(scalar(0), {.trainable = false});
    optim::SGD inner({trained}, {.lr = 1});
    optim::DiLoCo diloco({trained, teacher, count, mask, queue, trained}, inner,
                         dist::Workers(world), {.sync_every = 1, .except = {queue}},
                         optim::nesterov(0.5, 0));
    CHECK(is_all(trained, 10));
    for (const Tensor& each : {trained, teacher, count, queue}) assign(each, each + (4 + 4 * rank));
    diloco.advance(world.rank() == 0 ? 3 : 1);
    CHECK(is_all(trained, 12.5));
    CHECK(is_all(teacher, 15));
    CHECK(is_all(count, 5));
    CHECK(is_all(mask, -INFINITY));
    CHECK(is_all(queue, 4 + 4 * rank));
  });
}

TEST_CASE("LocalSGD averages a partitioned variable, and DiLoCo takes any outer optimizer") {
  on_ranks({4}, [](const dist::Group& world) {
    const dist::Workers workers(world, 2);
    const Tensor whole = reshape(arange(6), {2, 3}).to(DType::f64);
    const std::vector w{dist::partition(whole, 1, workers.group())};
    const Tensor first = detach(w[0]);
    optim::SGD inner(w, {.lr = 1});
    {
      optim::LocalSGD local(w, inner, workers, {.sync_every = 1});
      assign(w[0], first * (workers.place() == 0 ? 2 : 4));
      local.advance();
      CHECK(values(w[0]) == values(3 * first));
    }
    optim::DiLoCo diloco(w, inner, workers, {.sync_every = 1}, [](const auto& anchors) {
      return std::make_unique<optim::Adam>(anchors, optim::AdamOptions{.eps = 0});
    });
    diloco.outer().set_lr(0.5);
    assign(w[0], w[0] - 7);
    diloco.advance();
    CHECK(gap(w[0], 3 * first - 0.5) < 1e-12);  // Adam's first step is its rate
  });
}

TEST_CASE("a non-finite worker is left out and reset, and if all are, nothing is stepped") {
  on_ranks({3}, [](const dist::Group& world) {
    const std::vector w{variable(full({4}, 10, f64))};
    optim::SGD inner(w, {.lr = 1, .momentum = 0.5});
    optim::LocalSGD local(w, inner, dist::Workers(world), {.sync_every = 1});
    const optim::Round first = local.step(push(w, Values{2, NAN, 4}[world.rank()])).at(0);
    CHECK(first.members == std::vector{0, 1, 2});
    CHECK(first.left_out == std::vector{1});
    CHECK(is_all(w[0], 7));

    if (world.rank() == 2) local.leave_out();
    CHECK(local.step(push(w, 1)).at(0).left_out == std::vector{2});
    CHECK(is_all(w[0], 7 - (2 + 1) / 2.0));  // worker 1 has lost its momentum

    CHECK(error_of<optim::AllDiverged>([&] { local.step(push(w, INFINITY)); }) ==
          has("no worker's values are finite in round 3"));
    CHECK(is_all(local.anchor(w[0]), 5.5));
  });
}

TEST_CASE("a worker that is reset keeps its finite moments, and restarts the count of the rest") {
  on_ranks({2}, [](const dist::Group& world) {
    const std::vector w{variable(full({4}, 10, f64))};
    optim::AdamW inner(w);
    optim::LocalSGD local(w, inner, dist::Workers(world), {.sync_every = 1});
    local.step(push(w, 1));
    if (world.rank() == 1) inner.set_device_lr(full({}, NAN, f64));
    if (world.rank() == 1) local.leave_out();
    local.step(push(w, 1));
    CHECK(values(inner.state_dict().at("0.state0"))[0] != 0);
    inner.set_lr(1e-3);
    local.step(push(w, world.rank() == 1 ? NAN : 1));
    CHECK(inner.state_dict().at("steps").item<int>() == (world.rank() == 1 ? 0 : 3));
  });
}

TEST_CASE("in bf16 a round sends half the bytes, and all workers get the same bits") {
  on_ranks({3}, [](const dist::Group& world) {
    const dist::Workers workers(world);
    const auto round = [&](bool send_bf16) {
      manual_seed(world.rank());
      const std::vector w{variable(zeros({300, 200})), variable(zeros({7}))};
      optim::SGD inner(w);
      optim::LocalSGD local(w, inner, workers, {.sync_every = 1, .send_bf16 = send_bf16});
      for (const Tensor& each : w) assign(each, randn(each.shape()));
      const auto bytes = static_cast<double>(local.advance().at(0).bytes_sent);
      check_same_on_all(w[0], world);
      return std::pair(detach(w[0]), bytes);
    };
    const auto [exact, all_bytes] = round(false);
    const auto [rounded, half_bytes] = round(true);
    CHECK(all_bytes == doctest::Approx(60'007 * 4 * 4 / 3.0).epsilon(0.02));
    CHECK(half_bytes == doctest::Approx(all_bytes / 2).epsilon(0.02));
    CHECK(gap(rounded, exact) > 1e-4);
    CHECK(gap(rounded, exact) < 3.0 / 256);  // three roundings
  });
}

TEST_CASE("rounds refuse invalid settings, and name the cause") {
  on_ranks({2}, [](const dist::Group& world) {
    std::vector w{variable(scalar(1))};
    optim::SGD inner(w);
    const auto error = [&](const dist::Workers& workers, const optim::RoundOptions& options) {
      return error_of([&] { const optim::DiLoCo diloco(w, inner, workers, options); });
    };
    CHECK(error({}, {.sync_every = 0}) == has("sync_every must be from 1"));
    CHECK(error({}, {.fragments = 2}) == has("1 variables", "2 fragments"));
    CHECK(error({}, {.sync_every = 4, .delay = 5}) == has("delay must be from 0 to 4, got 5"));
    CHECK(error({}, {.blend = NAN}) == has("blend"));
    CHECK(error_of([&] { dist::Workers(world, 3); }) == has("2 ranks", "workers of 3"));
    CHECK(error(dist::Workers(world), {.sync_every = 5 + world.rank()}) ==
          has("ranks disagree", "sync_every 5", "sync_every 6"));
    CHECK(error(dist::Workers(world, 2), {}) == has("each would train", "workers.group()"));
    {
      const dist::Workers alone;
      optim::DiLoCo diloco(w, inner, alone);
      CHECK(error(alone, {}) == has("another optimizer"));
      CHECK(error_of([&] { diloco.step(push(w, 1), -1); }) == has("samples", "-1"));
      CHECK(error_of([&] { diloco.load_state_dict(inner.state_dict()); }) == has("not a worker's"));
      CHECK(is_all(w[0], 1));
    }
    dist::replicate(w, world);
    CHECK(error(dist::Workers(world), {}) == has("shared with other workers"));
  });
}

TEST_CASE("under DiLoCo, each method's workers end with one model, and a run resumes to its bits") {
  on_ranks({2}, [](const dist::Group& world) {
    manual_seed(0);
    const Tensor images = (255 * rand({24, 1, 8, 8})).to(DType::u8);
    for (const char* name : {"barlow", "dino", "moco"}) {
      CAPTURE(name);
      training::Settings settings = training::defaults_for(name);
      settings.steps = 7;
      settings.batch = 9;
      settings.device = device();
      settings.parallel = "diloco";
      settings.sync_every = 4;
      settings.fragments = 2;
      settings.sync_delay = 1;
      settings.outer_momentum = 0.5;
      training::Trainer trainer(images, settings, world);
      trainer.run(4, {});
      CHECK(trainer.rounds().size() == 1);
      const io::Checkpoint checkpoint = trainer.checkpoint();
      trainer.run(3, {});
      for (const auto& [part, value] : trainer.method().state_dict()) {
        const Tensor own = value.to(DType::f64);
        CHECK((gap(own, dist::all_reduce(own, world) / 2) == 0) == (part != "queue"));
      }

      training::Trainer resumed(images, settings, world);
      resumed.resume(checkpoint);
      resumed.run(3, {});
      CHECK(gap(resumed.method().state_dict(), trainer.method().state_dict()) == 0);
    }
  });
}

}  // namespace weft::test
