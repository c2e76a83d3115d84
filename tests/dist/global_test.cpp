// Global tensors: usual steps gather nothing, and misuse is an error. global_property_test.cpp
// checks every op.
#include "dist/group_impl.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

using Program = std::function<NamedTensors(const dist::Group&)>;

void matches_one_process(const dist::Group& world, const Program& program, int gathers = 0) {
  manual_seed(0);
  const NamedTensors expected = program({});
  manual_seed(0);
  const std::int64_t before = dist::implicit_gathers(world);
  const NamedTensors found = program(world);
  CHECK(dist::implicit_gathers(world) - before == gathers);
  CHECK(gap(found, expected) < 1e-10);
}

template <class Model>
Model prepared(Model model, const dist::Group& group, bool shards = false) {
  model.to(DType::f64);
  model.to(device());
  shards ? model.shard(group) : model.replicate(group);
  return model;
}

NamedTensors after_steps(nn::Module& model, const std::function<Tensor()>& loss) {
  optim::SGD sgd(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  for (int step = 0; step < 2; ++step) sgd.step(optim::clip_by_norm(backward(loss()), 1));
  return model.state_dict();
}

std::uint64_t calls(const dist::Group& world) { return dist::GroupImpl::of(world)->calls(); }

}  // namespace

TEST_CASE("a global tensor has the whole shape, and each rank holds its part") {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor whole = reshape(arange(8), {4, 2});
    const std::uint64_t before = calls(world);
    const Tensor x = dist::distribute(whole, world);
    const Tensor both = cat({x, x + 10});
    CHECK(both.shape() == Shape{8, 2});
    CHECK(values(dist::local_part(select(both, 1, 0))) ==
          std::vector<Values>{{0, 2, 10, 12}, {4, 14}, {6, 16}}[world.rank()]);
    CHECK(dist::local_part(dist::distribute(whole, world, -1)).shape() ==
          Shape{4, world.rank() < 2 ? 1 : 0});
    CHECK(dist::local_part(ones_like(x)).shape() == dist::local_part(x).shape());
    CHECK(calls(world) == before);

    const Tensor uneven = dist::from_local(rows_of(whole, {0, 1, 3}, world), world);
    CHECK(values(dist::local_part(x + uneven)) == values(2 * dist::local_part(x)));
    CHECK(dist::implicit_gathers(world) == 0);
    CHECK(to_string(uneven) == to_string(whole));
    CHECK(values(Readback(x).get()) == values(whole));
    const Tensor total = sum(x);
    if (world.rank() == 1) CHECK(total.item<int>() == 28);
  });
}

TEST_CASE("a ResNet, a ViT and a GPT train as in one process, with no implicit gather") {
  on_ranks({3}, [](const dist::Group& world) {
    for (const std::int64_t batch : {2, 7}) {
      CAPTURE(batch);
      const auto classify = [&](nn::Module& model, const dist::Group& group) {
        return after_steps(model, [&] {
          const Tensor x = dist::distribute(randn({batch, 3, 16, 16}, f64), group);
          const Tensor y = dist::distribute(randint(0, 3, {batch}, device()), group);
          return losses::cross_entropy(model(x), y, {}, {.label_smoothing = 0.1});
        });
      };
      for (const nn::Norm norm : {nn::Norm::batch, nn::Norm::group}) {
        matches_one_process(world, [&](const dist::Group& group) {
          auto model =
              prepared(nn::ResNet({.blocks = {1, 1}, .width = 4}, {.classes = 3, .norm = norm}),
                       group, norm == nn::Norm::group);
          return classify(model, group);
        });
      }
      matches_one_process(world, [&](const dist::Group& group) {
        auto model =
            prepared(nn::ViT({.width = 4, .depth = 2, .heads = 2},
                             {.classes = 3, .size = 16, .patch = 8, .stochastic_depth = 0.2}),
                     group);
        return classify(model, group);
      });
      matches_one_process(world, [&](const dist::Group& group) {
        constexpr std::int64_t length = 260;  // more than one block of attention
        auto model =
            prepared(nn::Sequential{nn::Embedding(5, 4),
                                    nn::TransformerBlock(4, 2, {.causal = true, .dropout = 0.1}),
                                    nn::RMSNorm(4), nn::Linear(4, 5)},
                     group);
        return after_steps(model, [&] {
          const Tensor text = dist::distribute(randint(0, 5, {batch, length + 1}, device()), group);
          return losses::cross_entropy(reshape(model(slice(text, 1, 0, length)), {-1, 5}),
                                       flatten(slice(text, 1, 1, length + 1)), {},
                                       {.ignore_index = 0});
        });
      });
    }
  });
}

TEST_CASE(
    "each self-supervised loss takes two joined views, for as many collectives as on own rows") {
  on_ranks({3}, [](const dist::Group& world) {
    using Loss = std::function<Tensor(const Tensor&, const Tensor&, const dist::Group&)>;
    manual_seed(1);
    const Tensor others = losses::unit_rows(randn({4, 6}, f64));
    const std::vector<Loss> all{
        [](auto& a, auto& b, auto& g) { return losses::barlow_twins(a, b, g); },
        [](auto& a, auto& b, auto& g) { return losses::vicreg(a, b, g); },
        [](auto& a, auto& b, auto& g) { return losses::nt_xent(a, b, g); },
        [](auto& a, auto& b, auto& g) { return losses::weighted_dcl(a, b, g); },
        [](auto& a, auto& b, auto& g) {
          return losses::negative_cosine(a, b, g) + losses::koleo(a, g);
        },
        [&](auto& a, auto& b, auto& g) { return losses::info_nce(a, b, others, g); },
        [&](auto& a, auto& b, auto& g) {
          return losses::swav({a, b}, g, {.queues = {others, others}});
        },
        [&](auto& a, auto& b, auto& g) {
          return losses::lejepa({a, b}, others, g);
        },
        [&](auto& a, auto& b, auto& g) {
          return losses::dino({a}, {a, b}, losses::moved_centre(select(others, 0, 0), {a, b}, g),
                              g);
        }};
    for (std::size_t i = 0; i < all.size(); ++i) {
      CAPTURE(i);
      std::map<bool, std::uint64_t> counts;
      const auto program = [&](const dist::Group& group, bool is_global, const dist::Group& given) {
        auto model = prepared(nn::Sequential{nn::Linear(3, 6), nn::BatchNorm(6)}, group);
        const auto view = [&] {
          const Tensor x = dist::distribute(randn({5, 3}, f64), group);
          return is_global ? x : dist::local_part(x);
        };
        NamedTensors gradients;
        for (int pass = 0; pass < 5; ++pass) {  // the last makes no checksums
          const std::uint64_t before = calls(world);
          const Tensor first = view();
          const Tensor z = model(cat({first, view()}));
          const std::int64_t n = first.shape()[0];
          gradients =
              named(backward(all[i](slice(z, 0, 0, n), slice(z, 0, n, 2 * n), given)), model);
          counts[is_global] = calls(world) - before;
        }
        return gradients;
      };
      matches_one_process(world, [&](auto& group) { return program(group, false, group); });
      matches_one_process(world, [&](auto& group) { return program(group, true, group); });
      matches_one_process(world, [&](auto& group) { return program(group, true, {}); });
      CHECK(counts[true] == counts[false]);
    }
  });
}

TEST_CASE("a hand-written contrastive loss and a bare temperature train as in one process") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    const auto program = [](const dist::Group& group) {
      auto model = prepared(nn::Linear(3, 4), group);
      const Tensor temperature = variable(scalar(0.5));
      const Tensor x = variable(dist::distribute(randn({5, 3}, f64), group));
      optim::SGD sgd({model.weight, model.bias, temperature}, {.lr = 0.1});
      for (int step = 0; step < 2; ++step) {
        const Tensor logits = linear(model(x), model(x + 0.1 * randn_like(x))) / temperature;
        const Gradients g = optim::clip_by_norm(
            backward(losses::cross_entropy(logits, arange(x.shape()[0])) + square(temperature)),
            0.1);
        sgd.step(g);
        assign(x, x - g[x]);
      }
      return NamedTensors{{"w", model.weight}, {"t", temperature}, {"x", x}};
    };
    matches_one_process(world, program, /*gathers=*/2);
  });
}

TEST_CASE("accumulation, micro-batches, HSDP and tensor parallelism take global tensors") {
  on_ranks({4}, [](const dist::Group& world) {
    matches_one_process(world, [](const dist::Group& group) {
      auto model =
          prepared(nn::Sequential{nn::Linear(3, 4), nn::BatchNorm(4), nn::Dropout(0.2)}, group);
      Gradients total;
      for (const Tensor& chunk : split(randn({9, 3}, f64), 5)) {
        total.accumulate(
            backward(mean(sin(model(dist::distribute(chunk, group)))), {.reduce = false}),
            static_cast<double>(chunk.shape()[0]));
      }
      return named(reduce(total), model);
    });
    matches_one_process(world, [](const dist::Group& group) {
      auto model = prepared(nn::Sequential{nn::Linear(3, 4), nn::Dropout(0.2)}, group);
      const SampleScope scope({.end = 7, .views = 2});
      const Tensor z =
          nn::in_micro_batches(model, dist::distribute(randn({14, 3}, f64), group), group, {1});
      return named(backward(losses::nt_xent(slice(z, 0, 0, 7), slice(z, 0, 7, 14), {})), model);
    });
    matches_one_process(world, [](const dist::Group& group) {
      auto model = prepared(nn::Sequential{nn::Linear(3, 4), nn::BatchNorm(4), nn::Linear(4, 2)},
                            group.split(group.rank() / 2), /*shards=*/true);
      model.replicate(group);
      return after_steps(model, [&] {
        return sum(sin(model(dist::distribute(randn({7, 3}, f64), group))));
      });
    });
    matches_one_process(world, [](const dist::Group& group) {
      const dist::Group layer = group.split(group.rank() / 2);
      const dist::Group data = group.split(group.rank() % 2);
      auto model =
          prepared(nn::Sequential{nn::Linear(3, 4), nn::BatchNorm(4), nn::ColumnLinear(4, 5, layer),
                                  nn::GELU(), nn::RowLinear(5, 2, layer), nn::Dropout(0.2)},
                   group);
      return after_steps(model, [&] {
        return sum(sin(model(dist::distribute(randn({5, 3}, f64), data))));
      });
    });
  });
}

TEST_CASE("a right program passes the checks of many steps, with two optimizers and evaluations") {
  on_ranks({3}, [](const dist::Group& world) {
    matches_one_process(world, [](const dist::Group& group) {
      auto model =
          prepared(nn::Sequential{nn::Linear(3, 4), nn::Dropout(0.2), nn::Linear(4, 2)}, group);
      optim::SGD body(model[0].parameters(), {.lr = 0.1, .momentum = 0.9});
      optim::SGD head(model[2].parameters(), {.lr = 0.2, .momentum = 0.9});
      const auto loss = [&](std::int64_t rows) {
        return mean(sin(model(dist::distribute(randn({rows, 3}, f64), group))));
      };
      for (int step = 0; step < 21; ++step) {
        Gradients total;
        for (const std::int64_t rows : {12, 24})
          total.accumulate(backward(loss(rows) + loss(2 * rows), {.reduce = false}),
                           static_cast<double>(rows));
        const Gradients reduced = reduce(total);
        body.step(reduced);
        head.step(reduced);
        for (int batch = 0; batch < (step == 4 ? 3 : 0); ++batch)
          std::ignore = sum(dist::distribute(randn({5}, f64), group));
      }
      return model.state_dict();
    });
  });
}

TEST_CASE("the timeline shows an implicit gather with its line") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor x = dist::distribute(arange(4), world);
    dist::Timeline timeline(world);
    const std::string line = "global_test.cpp:" + std::to_string(Source::current().line() + 1);
    const Tensor sums = cumsum(x, 0);
    const TemporaryFolder folder;
    timeline.save(folder / "step.json");
    CHECK(values(sums) == Values{0, 1, 3, 6});
    if (world.rank() == 0)
      CHECK(read_file(folder / "step.json") == has("implicit gather at", line));
  });
}

TEST_CASE("misuse of global tensors is an error that names it") {
  on_ranks({2}, [](const dist::Group& world) {
    const auto error_with = [](const std::function<void(const Tensor&, const dist::Group&)>& act) {
      const dist::Group group = dist::init();
      const Tensor x = dist::distribute(arange(4).to(DType::f64), group);
      return error_of([&] {
        act(x, group);
        group.leave();
      });
    };
    CHECK(error_with([](auto& x, auto& group) { dist::all_reduce(x, group); }) ==
          has("all_reduce at", "global_test.cpp", "local_part"));
    CHECK(error_with([&](auto& x, auto&) { x + dist::distribute(ones({4}, f64), world); }) ==
          has("add at", "two different groups"));
    CHECK(error_with([&](auto& x, auto&) { dist::batch_mean(x, world); }) == has("another group"));
    CHECK(error_with([](auto& x, auto& group) { sum(x * full({4}, group.rank(), f64)); }) ==
          has("the plain tensor of shape [4] that meets a global one",
              "differs between ranks 0 and 1"));
    CHECK(error_with([](auto&, auto& group) {
            manual_seed(group.rank());
            values(dist::distribute(randperm(50, device()), group));
          }) == has("given to distribute", "same seed"));
    CHECK(error_with([](auto& x, auto& group) {
            if (group.rank() == 0) values(x);
          }) == has("ranks disagree", "rank 1 calls leave"));
    CHECK(error_with([](auto&, auto& group) {
            dist::from_local(ones({2, 1 + group.rank()}), group);
          }) == has("from_local", "[rows, 1]", "[rows, 2]"));
    CHECK(error_with([](auto& x, auto&) { x + ones({3}, f64); }) == has("[4] and [3]"));
    CHECK(error_with([](auto& x, auto&) { optim::SGD({variable(x)}); }) ==
          has("cannot be a global tensor"));
  });
}

TEST_CASE("an LSTM with lengths trains as on one process, even if a rank has no sequence") {
  on_ranks({3}, [](const dist::Group& world) {
    for (const std::int64_t batch : {2, 7}) {
      for (const bool shards : {false, true}) {
        matches_one_process(world, [&](const dist::Group& group) {
          nn::LSTM lstm =
              prepared(nn::LSTM(3, 4, {.layers = 2, .bidirectional = true}), group, shards);
          const Tensor x = dist::distribute(randn({batch, 5, 3}, f64), group);
          const Tensor lengths = dist::distribute(remainder(arange(batch) + 3, 6), group);
          return after_steps(lstm, [&] {
            const auto [y, last] = lstm.run(x, {}, lengths);
            return mean(square(y)) + mean(last.hidden * last.cell);
          });
        });
      }
    }
  });
}

}  // namespace weft::test
