// Programs in which each rank holds its own rows, written with a PyTorch user's habits. Each gives
// one process's result, or an error on every rank before a weight is written.
#include <numeric>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using Shares = std::vector<std::int64_t>;

/// A model and a batch of 10 or 12 rows, for one process or for some ranks.
struct Job {
  Job(dist::Group ranks, const Shares& shares) : group(std::move(ranks)) {
    rows = std::reduce(shares.begin(), shares.end());
    begin = std::reduce(shares.begin(), shares.begin() + group.rank());
    end = group.size() == 1 ? rows : begin + shares[group.rank()];
    manual_seed(0);
    x = own(randn({rows, 4}, f64));
    y = own(randn({rows, 3}, f64));
    labels = own(randint(0, 3, {rows}, device()));
    padded = where(own(arange(rows)) < 3, -1, labels);
    model = network({nn::Linear(4, 5), nn::GELU(), nn::Linear(5, 3)});
  }

  Tensor own(const Tensor& whole) const { return slice(whole, 0, begin, end); }
  static nn::Sequential in_f64(nn::Sequential layers) {
    layers.to(DType::f64);
    return placed(std::move(layers));
  }
  nn::Sequential network(nn::Sequential layers) const {
    nn::Sequential made = in_f64(std::move(layers));
    made.replicate(group);
    return made;
  }
  nn::Sequential with_norm() const {
    return network({nn::Linear(4, 5), nn::BatchNorm(5), nn::Linear(5, 3)});
  }
  Tensor mse(const Tensor& prediction) const { return losses::mse(prediction, y, group); }
  Tensor gathered(const Tensor& own_rows) const { return dist::all_gather(own_rows, group); }
  Samples samples() const { return {.begin = begin, .end = end}; }
  /// Each of a tensor's two micro-batches.
  static std::vector<Tensor> halves(const Tensor& all) {
    return split_sizes(all, {all.shape()[0] / 2, all.shape()[0] - all.shape()[0] / 2});
  }
  NamedTensors gradients(const Tensor& loss) const { return named(backward(loss), model); }
  NamedTensors step(const Gradients& gradients, const nn::Module& module) const {
    optim::SGD(module.parameters(), {.lr = 1}).step(gradients);
    return module.state_dict();
  }

  dist::Group group;
  std::int64_t rows;
  std::int64_t begin;
  std::int64_t end;
  Tensor x;
  Tensor y;
  Tensor labels;
  Tensor padded;
  nn::Sequential model;
};

const std::vector<Shares> all_shares{{4, 3, 3}, {4, 4, 4}, {6, 0, 4}};

void is_right(const dist::Group& world, const char* name,
              const std::function<NamedTensors(Job&)>& program) {
  for (const Shares& shares : all_shares) {
    INFO(std::string(name), ", with ", shares[0], " and ", shares[1], " rows");
    Job whole({}, shares);
    const NamedTensors expected = program(whole);
    Job split(world, shares);
    CHECK(gap(program(split), expected) < 1e-12);
  }
}

void is_refused(const dist::Group& world, const Phrases& phrases,
                const std::function<void(Job&)>& program,
                const std::vector<Shares>& splits = all_shares) {
  for (const Shares& shares : splits) {
    Job whole({}, shares);
    CHECK(error_of([&] { program(whole); }) == "no error");
    Job split(world, shares);
    const std::string message = error_of([&] { program(split); });
    CHECK(message == phrases);
    CHECK(message == has("own_rows_test.cpp:"));
  }
}

Tensor slope_of(const Tensor& output, const Tensor& x) {
  return vjp(output, ones_like(output), {.with_respect_to = {x}, .differentiable = true})[x];
}

}  // namespace

TEST_CASE("a plain mean, or a loss without the group, weighs the ranks exactly") {
  on_ranks({3}, [](const dist::Group& world) {
    const auto check = [&](const char* name,
                           const std::function<Tensor(Job&, const Tensor&)>& loss) {
      is_right(world, name, [&](Job& j) { return j.gradients(loss(j, j.model(j.x))); });
      is_right(world, name, [&](Job& j) {
        return j.gradients(recompute([&] { return loss(j, j.model(j.x)); }));
      });
    };
    check("cross_entropy", [](Job& j, auto& z) { return losses::cross_entropy(z, j.labels); });
    check("mse", [](Job& j, auto& z) { return losses::mse(z, j.y); });
    check("mean", [](Job&, auto& z) { return mean(square(z)); });
    check("ignore_index", [](Job& j, auto& z) {
      return losses::cross_entropy(z, j.padded, {}, {.ignore_index = -1});
    });
    check("sums and multiples, with shared terms", [](Job& j, auto& z) {
      const Tensor w = j.model.parameters()[0];
      return 2 * losses::cross_entropy(z, j.padded, {}, {.ignore_index = -1}) - mean(sin(z)) / 3 +
             0.1 * sum(square(w)) + mean(abs(w)) + j.mse(z) + 4;
    });
    check("a sum of means", [](Job&, auto& z) { return sum(mean(square(z), 0)); });
    check("a mean of means", [](Job&, auto& z) { return mean(mean(square(z), 0)); });
    check("with the batch second",
          [](Job&, auto& z) { return mean(mean(square(transpose(z, 0, 1)), 1)); });
    check("a mean of each row's mean", [](Job&, auto& z) { return mean(mean(square(z), 1)); });
    is_right(world, "without reducing", [](Job& j) {
      return j.step(backward(losses::mse(j.model(j.x), j.y), {.reduce = false}), j.model);
    });
  });
}

TEST_CASE(
    "any other loss that differs between the ranks is refused, unless it asks for a meaning") {
  on_ranks({3}, [](const dist::Group& world) {
    const auto check = [&](const std::function<Tensor(Job&, const Tensor&)>& loss) {
      for (const bool reduces : {true, false}) {
        is_refused(
            world, has("the loss differs between ranks", "dist::all_reduce"),
            [&](Job& j) { j.step(backward(loss(j, j.model(j.x)), {.reduce = reduces}), j.model); },
            {{4, 3, 3}, {4, 4, 4}});
      }
    };
    check([](Job&, auto& z) { return sum(square(z)); });
    check([](Job& j, auto& z) { return sum(square(z)) / j.rows; });
    check([](Job&, auto& z) { return sum(mean(square(z), 1)); });
    check([](Job&, auto& z) { return sqrt(mean(square(z))); });
    check([](Job&, auto& z) { return mean(square(z)) + 0.1 * sum(abs(z)); });
    check([](Job& j, auto& z) { return mean(square(z)) * (1 + j.group.rank()); });
    check([](Job& j, auto& z) { return mean(square(z)) * exp(sum(j.model.parameters()[1])); });
    is_refused(world, has("the loss differs"),
               [](Job& j) {  // though its values are equal
                 for (const Tensor& w : j.model[2].parameters()) assign(w, zeros_like(w));
                 backward(-sum(gather(log_softmax(j.model(j.x), 1), 1, unsqueeze(j.labels, 1))));
               },
               {{4, 4, 4}});
    const auto is_unclear = [&](const std::function<Tensor(Job&, const Tensor&)>& loss) {
      is_refused(world, has("is of other means", "dist::batch_mean"),
                 [&](Job& j) { backward(loss(j, j.model(j.x))); }, {{4, 3, 3}});
    };
    is_unclear([](Job&, auto& z) { return mean(mean(square(z), 0) * tensor<double>({1, 2, 3})); });
    is_unclear([](Job& j, auto& z) {
      return mean(stack({mean(z), sum(j.model.parameters()[0])}));
    });
    is_unclear([](Job&, auto& z) { return mean(stack({mean(z)})); });
    is_refused(
        world, has("the ratio of the denominator"),
        [](Job& j) { j.step(backward(mean(mean(j.model(j.x), 0)), {.reduce = false}), j.model); },
        {{4, 3, 3}});
    is_right(world, "the sum", [](Job& j) {
      return j.gradients(dist::all_reduce(sum(square(j.model(j.x))), j.group));
    });
    is_right(world, "the mean of the ranks' losses", [](Job& j) {
      const Tensor own = sum(square(j.model(j.x))) * j.group.size();
      return j.gradients(dist::all_reduce(own, j.group, dist::Reduction::mean));
    });
  });
}

TEST_CASE("a loss that couples the samples is refused without the group") {
  on_ranks({3}, [](const dist::Group& world) {
    using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;
    for (const Loss& loss :
         std::vector<Loss>{[](auto& a, auto& b) { return losses::nt_xent(a, b, {}); },
                           [](auto& a, auto& b) { return losses::weighted_dcl(a, b, {}); },
                           [](auto& a, auto& b) { return losses::barlow_twins(a, b, {}); },
                           [](auto& a, auto& b) { return losses::vicreg(a, b, {}); },
                           [](auto& a, auto& b) {
                             return losses::swav({a, b}, {});
                           },
                           [](auto& a, auto& b) {
                             return losses::lejepa({a, b}, eye(3, f64), {});
                           },
                           [](auto& a, auto&) { return losses::koleo(a, {}); }}) {
      is_refused(world, has("covers at", "differs between ranks", "pass the group"),
                 [&](Job& j) { backward(loss(j.model(j.x), j.model(2 * j.x))); }, {{4, 4, 4}});
    }
  });
}

TEST_CASE("a loss is still checked after hundreds of batch norms") {
  on_ranks({2}, [](const dist::Group& world) {
    is_refused(world, has("nt_xent covers"),
               [](Job& j) {
                 nn::Sequential norm = j.network({nn::BatchNorm(3)});
                 Tensor z = j.model(j.x);
                 for (int layer = 0; layer < (tests_a_gpu() ? 3 : 1100); ++layer) z = norm(z);
                 backward(losses::nt_xent(z, sin(z), {}));
               },
               {{3, 3}});
  });
}

TEST_CASE("inputs get the gradient of the one loss, to any order") {
  on_ranks({3}, [](const dist::Group& world) {
    is_right(world, "of a group loss, and of a plain mean", [](Job& j) {
      const Tensor x = variable(j.x);
      const Gradients later = backward(mean(square(j.model(x))), {.reduce = false});
      return NamedTensors{{"group", j.gathered(backward(j.mse(j.model(x)))[x])},
                          {"mean", j.gathered(backward(mean(square(j.model(x))))[x])},
                          {"later", j.gathered(reduce(later)[x])},
                          {"vjp of a mean", j.gathered(slope_of(losses::mse(j.model(x), j.y), x))},
                          {"vjp", j.gathered(slope_of(j.mse(j.model(x)), x))}};
    });
    is_right(world, "a penalty on the gradient of a group loss", [](Job& j) {
      const Tensor x = variable(j.x);
      return j.gradients(mean(square(slope_of(j.mse(j.model(x)), x))));
    });
    is_right(world, "a penalty on each row's gradient, through batch norm", [](Job& j) {
      j.model = j.with_norm();
      const Tensor x = variable(j.x);
      return j.gradients(mean(square(slope_of(sin(j.model(x)), x))) +
                         mean(square(slope_of(sum(cos(j.model(x))), x))));
    });
    is_right(world, "a MAML step", [](Job& j) {
      const Tensor w = j.model.parameters()[0];
      const Tensor adapted = w - 0.5 * slope_of(mean(square(linear(j.x, w))), w);
      return NamedTensors{{"w", backward(mean(sin(linear(j.x, adapted))))[w]}};
    });
    is_refused(world, has("the output of vjp differs", "sum(output * seed)"),
               [](Job& j) { vjp(j.model(j.x), j.y); });
    is_refused(world, has("the output of vjp differs"), [](Job& j) {
      Gradients total;
      total.accumulate(vjp(j.model(j.x), j.y, {.reduce = false}), 1);
      j.step(total, j.model);
    });
  });
}

TEST_CASE("tensor-parallel layers give their input the whole gradient, and need the same rows") {
  on_ranks({3}, [](const dist::Group& world) {
    const auto layers = [](const Job& j, double dropout) {
      return j.network({nn::ColumnLinear(4, 6, j.group), nn::GELU(), nn::Dropout(dropout),
                        nn::RowLinear(6, 4, j.group)});
    };
    is_right(world, "the gradient, and a penalty on it", [&](Job& j) {
      nn::Sequential model = layers(j, 0);
      const Tensor x = variable(randn({5, 4}, f64));
      const auto loss = [&] { return mean(sin(x + dropout(model(x), 0.2))); };
      const Tensor first = backward(loss())[x];
      const Tensor of_rows = slope_of(x + model(x), x);
      const Gradients second = backward(sum(square(slope_of(loss(), x))));
      return NamedTensors{{"x", first},
                          {"rows", of_rows},
                          {"again", second[x]},
                          {"w", dist::whole_gradient(second, model.parameters()[0])}};
    });
    is_refused(world, has("the input of the ColumnLinear", "same rows"),
               [&](Job& j) { backward(mean(layers(j, 0)(j.x))); }, {{4, 4, 4}});
    for (const bool has_scope : {false, true}) {
      is_refused(world, has("the input of dropout", "after the row layer"), [&](Job& j) {
        std::optional<SampleScope> scope;
        if (has_scope) scope.emplace(Samples{.end = 5});
        nn::Sequential model = layers(j, 0.5);
        backward(mean(model(randn({5, 4}, f64))));
      });
    }
  });
}

TEST_CASE("batch statistics are those of the global batch, or the pass is refused") {
  on_ranks({3}, [](const dist::Group& world) {
    is_right(world, "a teacher that is cloned after replicate", [](Job& j) {
      j.model = j.with_norm();
      nn::Sequential teacher = j.model.clone();
      NamedTensors all = j.gradients(losses::mse(j.model(j.x), detach(teacher(square(j.x)))));
      all.add("running_var", teacher.state_dict().at("1.running_var"));
      return all;
    });
    is_right(world, "a clone that every rank gives the whole batch", [](Job& j) {
      nn::Sequential reference = j.with_norm().clone();
      NamedTensors all = named(backward(sum(sin(reference(j.gathered(j.x))))), reference);
      all.add("running_var", reference.state_dict().at("1.running_var"));
      return all;
    });
    const Phrases statistics = has("the batch that BatchNorm covers", "replicate() the module");
    is_refused(world, statistics, [](Job& j) {
      nn::Sequential backbone = Job::in_f64({nn::Linear(4, 4), nn::BatchNorm(4)});
      backbone.freeze();
      backward(j.mse(j.model(backbone(j.x))));
    });
    is_refused(world, statistics, [](Job& j) {
      nn::Sequential model = Job::in_f64({nn::Linear(4, 3), nn::BatchNorm(3, {.affine = false})});
      dist::replicate(model.parameters(), j.group);
      backward(j.mse(model(j.x)));
    });
  });
}

TEST_CASE("random numbers are those of the global batch, or the pass is refused") {
  on_ranks({3}, [](const dist::Group& world) {
    for (const auto drop : {dropout, stochastic_depth}) {
      is_refused(world, has("which gets one mask", "SampleScope"),
                 [&](Job& j) { backward(j.mse(drop(j.model(j.x), 0.5))); });
    }
    is_refused(world, has("which gets one mask"), [](Job& j) {
      const SampleScope scope({.end = j.end - j.begin});  // all ranks start at row 0
      backward(j.mse(dropout(j.model(j.x), 0.5)));
    });
    is_refused(world, has("meets a random one", "randn_like"), [](Job& j) {
      const SampleScope scope(j.samples());
      const Tensor centre = j.model(j.x);
      const Tensor noise = randn(centre.shape(), f64);
      backward(j.mse(centre + exp(centre / 2) * noise));
    });
    is_refused(world, has("meets a random one"),
               [](Job& j) {  // mixup, with one row on each rank
                 backward(j.mse(j.model(unsqueeze(rand({j.end - j.begin}, f64), 1) * j.x)));
               },
               {{1, 1, 1}});
    is_refused(world, has("number of random tensors", "on every rank"), [](Job& j) {
      if (j.group.rank() == 0) std::ignore = rand({1});
      const Tensor rows = j.own(randperm(j.rows, device()));
      backward(j.mse(j.model(index_select(j.gathered(j.x), 0, rows))));
    });
    is_refused(world, has("the seed of the SampleScope"), [](Job& j) {
      manual_seed(j.group.rank());
      const SampleScope scope(j.samples());
      backward(j.mse(dropout(j.model(j.x), 0.5)));
    });
    is_right(world, "noise for the whole batch", [](Job& j) {
      return j.gradients(j.mse(j.model(j.x) + j.own(randn({j.rows, 3}, f64))));
    });

    Job j(world, {4, 4, 4});  // ranks with seeds of their own draw as they please
    manual_seed(1 + world.rank());
    for (int i = 0; i < world.rank(); ++i) std::ignore = rand({1});
    CHECK(j.gradients(j.mse(j.model(j.x) + randn({4, 3}, f64))).size() == 4);
  });
}

TEST_CASE("manual_seed reaches a SampleScope that has no seed of its own") {
  const auto mask = [](std::uint64_t seed, const Samples& samples) {
    manual_seed(seed);
    const SampleScope scope(samples);
    return values(dropout(ones({4, 16}), 0.5));
  };
  CHECK(mask(1, {.end = 4}) != mask(2, {.end = 4}));
  CHECK(mask(1, {.end = 4}) == mask(2, {.seed = 1, .end = 4}));
}

TEST_CASE("a step refuses a parameter that the ranks would not keep equal") {
  on_ranks({3}, [](const dist::Group& world) {
    const Phrases drift = has("do not all share the parameter", "keep_local");
    const auto step_with = [](Job& j, const Tensor& extra, const Tensor& loss) {
      std::vector<Tensor> parameters = j.model.parameters();
      parameters.push_back(extra);
      const NamedTensors before = j.model.state_dict();
      try {
        optim::SGD(parameters).step(backward(loss));
      } catch (const Error&) {
        CHECK(gap(j.model.state_dict(), before) == 0);
        throw;
      }
    };
    is_refused(world, drift, [](Job& j) {
      nn::Sequential model = Job::in_f64({nn::Linear(4, 3)});
      j.step(backward(j.mse(model(j.x))), model);
    });
    is_refused(world, drift, [&](Job& j) {
      const Tensor temperature = variable(scalar(2));
      step_with(j, temperature, mean(square(j.model(j.x) / temperature)));
    });
    is_refused(world, drift, [&](Job& j) {
      nn::Sequential head = Job::in_f64({nn::Linear(3, 3)});
      step_with(j, head.parameters()[0], j.mse(head(j.model(j.x))));
    });
    is_refused(world, drift, [&](Job& j) {  // replaced, and then reached without its model's call
      auto& last = static_cast<nn::Linear&>(j.model[2]);
      last.weight = variable(last.weight);
      step_with(j, last.weight, j.mse(linear(j.model[0](j.x), last.weight)));
    });

    Job j(world, {4, 4, 4});
    const Tensor own = variable(scalar(2));
    dist::keep_local({own});
    step_with(j, own, j.mse(j.model(j.x) * own));
    const Values all = values(j.gathered(reshape(detach(own), {1})));
    CHECK(all[0] != all[1]);
  });
}

TEST_CASE("shards over a subgroup are refused with a loss over all the ranks") {
  on_ranks({4}, [](const dist::Group& world) {
    is_refused(world, has("do not all share the parameter"),
               [](Job& j) {
                 nn::Sequential model = Job::in_f64({nn::Linear(4, 3)});
                 model.shard(j.group.split(j.group.rank() / 2));
                 j.step(backward(j.mse(model(j.x))), model);
               },
               {{3, 3, 3, 3}});
  });
}

TEST_CASE("what only one rank loads or sets is found before the next step") {
  on_ranks({3}, [](const dist::Group& world) {
    using Change = std::function<void(Job&, optim::SGD&, const NamedTensors&, const NamedTensors&)>;
    const auto after_some_steps = [](Job& j, const Change& change) {
      j.model = j.network({nn::Linear(4, 5), nn::Dropout(0.2), nn::Linear(5, 3)});
      optim::SGD sgd(j.model.parameters(), {.momentum = 0.9});
      const NamedTensors weights = j.model.state_dict();
      const NamedTensors state = sgd.state_dict();
      for (int step = 0; step < 6; ++step) {
        const SampleScope scope(j.samples());
        if (step == 5 && j.group.rank() == 0) change(j, sgd, weights, state);
        sgd.step(backward(j.mse(j.model(j.x))));
      }
    };
    const auto check = [&](const Phrases& phrases, const Change& change) {
      is_refused(world, phrases, [&](Job& j) { after_some_steps(j, change); }, {{4, 3, 3}});
    };
    check(has("the parameter of shape [5, 4] differs between ranks 0 and 1"),
          [](Job& j, auto&, auto& weights, auto&) { j.model.load_state_dict(weights); });
    check(has("count of steps"),
          [](Job&, auto& sgd, auto&, auto& state) { sgd.load_state_dict(state); });
    check(has("the optimizer's state"), [](Job&, auto& sgd, auto&, auto&) {
      NamedTensors changed;
      for (const auto& [name, value] : sgd.state_dict())
        changed.add(name, name.ends_with("state0") ? 2 * value : value);
      sgd.load_state_dict(changed);
    });
    check(has("the learning rate"), [](Job&, auto& sgd, auto&, auto&) { sgd.set_lr(0.5); });
    check(has("the mode of the module", "eval()"),
          [](Job& j, auto&, auto&, auto&) { j.model.eval(); });

    Job j(world, {4, 3, 3});  // an evaluation and a reload leave the replicas equal
    after_some_steps(j, [](Job& first, auto&, auto&, auto&) {
      const NoGrad no_grad;
      first.model.eval();
      std::ignore = first.model(first.x);
      first.model.train();
      first.model.load_state_dict(first.model.state_dict());
    });
  });
}

TEST_CASE("replicas that drift apart with equal counts of writes are found by their checksums") {
  on_ranks({3}, [](const dist::Group& world) {
    for (const int first_step : {0, 4}) {
      is_refused(world, has("the buffer of shape [4] differs"), [&](Job& j) {
        const Tensor centre = variable(zeros({4}, f64), {.trainable = false});
        dist::replicate({centre}, j.group);
        for (int step = 0; step <= (first_step == 0 ? 0 : 19); ++step) {
          if (step >= first_step) assign(centre, 0.9 * centre + 0.1 * sum(j.x, 0));
          backward(j.mse(j.model(j.x - centre)));
        }
      });
    }
    is_refused(world, has("the parameter of shape [3] differs"), [](Job& j) {
      for (int step = 0; step < 5; ++step) backward(j.mse(j.model(j.x)));
      j.model.load_state_dict({{"2.bias", full({3}, j.group.rank())}}, {.strict = false});
      backward(j.mse(j.model(j.x)));
    });
  });
}

TEST_CASE("accumulated micro-batches give the whole batch's gradient, or are refused") {
  on_ranks({3}, [](const dist::Group& world) {
    using Loss = std::function<std::pair<Tensor, double>(Job&, const Tensor&, const Tensor&)>;
    const auto in_halves = [](Job& j, const Loss& loss_and_count) {
      Gradients total;
      for (const int half : {0, 1}) {
        const auto [loss, count] =
            loss_and_count(j, Job::halves(j.x)[half], Job::halves(j.padded)[half]);
        total.accumulate(backward(loss, {.reduce = false}), count);
      }
      return j.step(total, j.model);
    };
    const auto padded_loss = [](Job& j, const Tensor& x, const Tensor& labels) {
      return losses::cross_entropy(j.model(x), labels, {}, {.ignore_index = -1}) +
             mean(square(j.model.parameters()[0]));
    };
    is_right(world, "counting the labels", [&](Job& j) {
      return in_halves(j, [&](Job& own, auto& x, auto& labels) {
        return std::pair{padded_loss(own, x, labels), sum(labels >= 0).template item<double>()};
      });
    });
    is_refused(world, has("the ratio of the denominator", "not ignored"), [&](Job& j) {
      in_halves(j, [&](Job& own, auto& x, auto& labels) {
        return std::pair<Tensor, double>{padded_loss(own, x, labels), x.shape()[0]};
      });
    });

    const auto is_coupled = [&](const char* op,
                                const std::function<Tensor(Job&, const Tensor&)>& loss) {
      is_refused(world, has(op, "between the accumulated micro-batches", "in_micro_batches"),
                 [&](Job& j) {
                   if (std::string(op) == "BatchNorm") j.model = j.with_norm();
                   in_halves(j, [&](Job& own, auto& x, auto&) {
                     return std::pair{loss(own, own.model(x)), 6.0};
                   });
                 },
                 {{4, 4, 4}});
    };
    is_coupled("BatchNorm", [](Job&, auto& z) { return mean(sin(z)); });
    is_coupled("nt_xent", [](Job& j, auto& z) { return losses::nt_xent(z, sin(z), j.group); });
    is_coupled("all_gather",
               [](Job& j, auto& z) { return mean(logsumexp(linear(z, j.gathered(z)), 1)); });

    Job j(world, {4, 4, 4});
    nn::Lambda contrast([&](const Tensor& z) { return sum(linear(z, j.gathered(z)), 1); });
    CHECK(error_of([&] { nn::in_micro_batches(contrast, j.x, world, {2}); }) ==
          has("all_gather needs the whole batch"));
    j.model = j.with_norm();
    const Tensor z =
        nn::in_micro_batches(j.model, j.x, world, {.size = 2, .per_chunk_statistics = true});
    CHECK(j.gradients(j.mse(z)).size() == 6);
  });
}

TEST_CASE("recompute refuses a function whose captured mask or number has changed since") {
  const Tensor w = variable(ones({2}, f64));
  Tensor mask = tensor<double>({1, 0}) > 0;
  double scale = 2;
  const auto loss = [&] {
    return recompute([&] { return sum(square(where(mask, w, 0) * scale)); });
  };
  Tensor pending = loss();
  mask = tensor<double>({2, 0}) > 0;  // another tensor, with the same elements
  CHECK(values(backward(pending)[w]) == Values{8, 0});
  pending = loss();
  mask = ~mask;
  CHECK(error_of([&] { backward(pending); }) == has("a tensor of shape [2] that has changed"));
  pending = loss();
  scale = 3;
  CHECK(error_of([&] { backward(pending); }) == has("a number that has changed", "by value"));
}

}  // namespace weft::test
