// However the work is split, the gradient is that of one process. Every rank here is a real process
// with data of its own.
#include <cmath>
#include <thread>

#include "dist/group_impl.h"
#include "tests/support/support.h"
#include "tests/support/watched.h"

namespace weft::test {
namespace {

/// One replicated weight w = 1, with x = 1 on rank 0 and x = 3 on rank 1.
struct Standard {
  explicit Standard(const dist::Group& world) : x(scalar(1 + 2 * world.rank())) {
    dist::replicate({w}, world);
  }
  Tensor w = variable(scalar(1));
  Tensor x;
};

std::uint64_t collectives_so_far(const dist::Group& world) {
  return dist::GroupImpl::of(world)->communicator().calls();
}

}  // namespace

TEST_CASE("the gradient flows through the all-reduce of a batch statistic") {
  on_ranks({2}, [](const dist::Group& world) {
    const Standard s(world);
    const auto statistic = [&] { return dist::all_reduce(s.w * s.x, world) / 2; };
    CHECK(backward(square(statistic()))[s.w].item<double>() == 8);
    CHECK(backward(averaged(square(s.w * s.x), world) + square(statistic()))[s.w].item<double>() ==
          18);
  });
}

TEST_CASE("Barlow Twins standardises over the global batch") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor a = rows_of(tensor<double>({0, 2, 4, 6}, {4, 1}), {2, 2}, world);
    const Tensor b = rows_of(tensor<double>({2, 0, 6, 4}, {4, 1}), {2, 2}, world);
    CHECK(gap(values(losses::barlow_twins(a, b, world, {.eps = 0})), {0.16}) < 1e-14);
  });
}

TEST_CASE("clipping waits for the gradient reduction") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const bool reduce : {true, false}) {
        const Tensor w = variable(zeros({2}, {.dtype = dtype}));
        dist::replicate({w}, world);
        const Tensor local = world.rank() == 0 ? tensor<double>({6, 0}) : tensor<double>({0, 8});
        // Rank 1 is late inside its pass, so rank 0's gradient is still in flight when it clips.
        const Tensor late = watched(
            w, [&] { std::this_thread::sleep_for(std::chrono::milliseconds(100 * world.rank())); });
        const Gradients g = backward(2 * mean(late * local.to(dtype)), {.reduce = reduce});
        CHECK(gap(values(optim::clip_by_norm(g, 1)[w]), {0.6, 0.8}) <
              (dtype == DType::f32 ? 1e-7 : 1e-15));
        CHECK(optim::global_norm(g).item<double>() == 5);
      }
    }
  });
}

TEST_CASE("a variance across ranks suffers no cancellation in f32") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::BatchNorm norm(1);
    norm.to(device());
    norm.replicate(world);
    const Tensor y = norm(rows_of(tensor<float>({10000, 10001, 10002}, {3, 1}), {1, 2}, world));
    const double spread = 1 / std::sqrt(2.0 / 3 + 1e-5);  // 1.2247
    CHECK(gap(values(dist::all_gather(y, world)), {-spread, 0, spread}) < 1e-6);
  });
}

TEST_CASE("a gather's rule sums every rank's gradient, and parameters on both sides agree") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor bare = variable(ones({1}, f64));
    const Tensor upstream = tensor<double>({1, 2}) * (world.rank() == 0 ? 1 : 10);
    CHECK(vjp(dist::all_gather(bare, world), upstream)[bare].item<double>() ==
          5.5 * (1 + world.rank()));  // the output counts once, with the mean of the seeds

    const Standard s(world);
    const Standard after(world);
    const Gradients g = backward(after.w * sum(dist::all_gather(reshape(s.w * s.x, {1}), world)));
    CHECK(g[s.w].item<double>() == 4);
    CHECK(g[after.w].item<double>() == 4);
  });
}

TEST_CASE("batch_mean and accumulate weight unequal and empty shares by their items") {
  on_ranks({2, 3}, [](const dist::Group& world) {
    const Tensor w = Standard(world).w;
    const Tensor items = rows_of(tensor<double>({4, 1, 1, 1}), {1, 3, 0}, world);
    CHECK(backward(dist::batch_mean(w * items, world))[w].item<double>() == 1.75);

    Gradients total;
    total.accumulate(backward(mean(w * items), {.reduce = false}),
                     static_cast<double>(items.size()));
    CHECK(error_of([&] { total[w]; }) == has("still this rank's share"));
    CHECK(reduce(total)[w].item<double>() == 1.75);
    const Gradients global = backward(dist::batch_mean(w * items, world), {.reduce = false});
    CHECK(error_of([&] { total.accumulate(global, 4); }) == has("counts cannot be compared"));
    CHECK(error_of([&] { reduce(total).accumulate(global, 4); }) == has("no count"));
    optim::SGD({w}, {.lr = 1}).step(total);
    CHECK(w.item<double>() == -0.75);
  });
}

TEST_CASE("a rank with no micro-batch still takes each step") {
  on_ranks({2}, [](const dist::Group& world) {
    const Standard s(world);
    optim::SGD sgd({s.w}, {.lr = 1});
    for (int step = 0; step < 3; ++step) {
      Gradients total;
      if (step != 2 * world.rank()) total.accumulate(backward(s.w * s.x, {.reduce = false}), 1);
      sgd.step(total);
    }
    CHECK(s.w.item<double>() == 1 - 3 - 2 - 1);
  });
}

TEST_CASE("a gradient penalty counts once in the norm, and clipping refuses local variables") {
  on_ranks({2}, [](const dist::Group& world) {
    const Standard s(world);
    const Tensor x = variable(reshape(s.x, {1}));
    const Tensor loss = dist::batch_mean(s.w * x, world);
    const Tensor slope = vjp(loss, scalar(1), {.with_respect_to = {x}, .differentiable = true})[x];
    const Gradients penalty = backward(dist::all_reduce(sum(square(2 * slope)), world) / 2);  // w²
    CHECK(penalty.size() == 1);
    CHECK(optim::global_norm(penalty).item<double>() == 2);

    const Gradients mixed = backward(mean(s.w * x));
    CHECK(error_of([&] { optim::clip_by_norm(mixed, 1); }) ==
          has("[1] is not replicated", "only()"));
    CHECK(optim::global_norm(mixed.only({s.w})).item<double>() == 2);
  });
}

TEST_CASE("a batch norm follows its replicated weight, and a layer cannot be added too late") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model{nn::BatchNorm(1, {.eps = 0})};
    model.to(device());
    dist::replicate(model.parameters(), world);
    CHECK(values(model(full({2, 1}, world.rank()))) == Values(2, 2 * world.rank() - 1));
    model.replicate(world);
    CHECK(error_of([&] { model.add(nn::Linear(1, 1)); }) == has("after replicate"));
  });
}

TEST_CASE("collectives take any dtype, layout and size") {
  on_ranks({1, 2, 3}, [](const dist::Group& world) {
    const double ranks = world.size();
    for (const std::int64_t width : {0, 1, 3, 50'001}) {
      for (const DType dtype : {DType::f32, DType::f64, DType::i64}) {
        const Tensor x = transpose(reshape(arange(2 * width), {width, 2}), 0, 1).to(dtype);
        CHECK(gap(dist::all_reduce(x * (1 + world.rank()), world), x * (ranks * (ranks + 1) / 2)) ==
              0);
      }
      const Tensor equal = variable(full({2, width}, world.rank()));
      const Tensor all = dist::all_gather(equal, world);
      CHECK(sum(all).item<double>() == static_cast<double>(width) * ranks * (ranks - 1));
      CHECK(gap(vjp(all, all * ranks)[equal], equal * ranks) == 0);

      const std::vector<std::int64_t> rows{2, 0, 3};
      const std::int64_t total = world.size() < 3 ? 2 : 5;
      const Tensor whole = reshape(arange(total * width), {total, width}).to(DType::f64);
      const Tensor mine = variable(rows_of(whole, rows, world));
      const Tensor joined = dist::all_gather(mine, world);
      CHECK(gap(joined, whole) == 0);
      CHECK(gap(vjp(joined, whole * ranks)[mine], mine * ranks) == 0);
    }
  });
}

TEST_CASE("the encoder's gradients and buffers are those of one process, on any split") {
  on_ranks({2, 3, 4}, [](const dist::Group& world) {
    const std::vector<std::vector<std::int64_t>> splits{{1, 6}, {4, 0, 3}, {1, 1, 1, 0}};
    const std::vector<std::int64_t>& rows = splits[world.size() - 2];
    const std::int64_t batch = world.size() == 4 ? 3 : 7;
    manual_seed(world.rank());  // only replicate makes the ranks' weights equal
    nn::Sequential split = nn::small_encoder(1, 28);
    split.to(device());
    split.to(DType::f64);
    split.replicate(world);
    nn::Sequential whole = split.clone();

    manual_seed(0);
    const Tensor a = randn({batch, 1, 28, 28}, f64);
    const Tensor b = a + randn(a.shape(), f64);
    const Tensor labels = (256 * rand({batch})).to(DType::i64);
    const auto loss_of = [&](nn::Module& model, const dist::Group& group,
                             const std::vector<std::int64_t>& shares) {
      const Tensor za = model(rows_of(a, shares, group));
      const Tensor zb = model(rows_of(b, shares, group));
      const Tensor twins = losses::barlow_twins(za, zb, group);
      return twins + losses::cross_entropy(za, rows_of(labels, shares, group), group);
    };
    const Tensor expected = loss_of(whole, {}, {batch});
    const Tensor loss = loss_of(split, world, rows);
    CHECK(gap(loss, expected) < 1e-12);
    CHECK(gap(named(backward(loss), split), named(backward(expected), whole)) < 1e-10);
    CHECK(gap(split.state_dict(), whole.state_dict()) < 1e-12);

    const std::uint64_t before = collectives_so_far(world);
    backward(loss);
    CHECK(collectives_so_far(world) == before);
  });
}

TEST_CASE("second derivatives cross ranks too") {
  on_ranks({3}, [](const dist::Group& world) {
    manual_seed(0);
    const Tensor data = randn({5, 2}, f64);
    const Tensor weights = randn({5, 2}, f64);
    const auto curvature = [&](const dist::Group& group, const std::vector<std::int64_t>& rows) {
      const Tensor x = variable(rows_of(data, rows, group));
      const Tensor y = dist::all_gather(tanh(nn::standardize(x, group)), group);
      const Tensor loss = sum(square(y) * weights);
      const Tensor slope = vjp(loss, scalar(1), {.differentiable = true})[x];
      return dist::all_gather(backward(dist::all_reduce(sum(square(slope)), group))[x], group);
    };
    CHECK(gap(curvature(world, {2, 0, 3}), curvature({}, {5})) < 1e-11);
  });
}

TEST_CASE("tapes may differ: ranks reach other parameters, in another order, around a collective") {
  on_ranks({2}, [](const dist::Group& world) {
    // Each is a bucket of its own, or larger than one.
    const auto big = [](DType dtype) { return variable(ones({700'000}, {.dtype = dtype})); };
    const Tensor a = big(DType::f64);
    const Tensor b = big(DType::f32);
    const Tensor rare = big(DType::f64);
    const Tensor unused = variable(scalar(1));
    dist::replicate({rare, a, unused, b}, world);
    const auto first_of = [](const Tensor& x) { return sum(slice(x, 0, 0, 1)).to(DType::f64); };

    // L0 = 5b·s and L1 = (7a + rare)·s, with s = 2a + 3b.
    const bool first = world.rank() == 0;
    const Tensor s = dist::all_reduce(first ? 2 * first_of(a) : 3 * first_of(b), world);
    const Gradients g =
        backward(averaged(s * (first ? 5 * first_of(b) : 7 * first_of(a) + first_of(rare)), world));
    const Gradients later = backward(first_of(a) + first_of(b) + first_of(rare));
    CHECK(sum(later[a]).item<double>() == 1);  // and it must not have reused g's buckets
    CHECK(sum(g[a]).item<double>() == (13 * 2 + 7 * 5) / 2.0);
    CHECK(sum(g[b]).item<double>() == (13 * 3 + 5 * 5) / 2.0);
    CHECK(sum(g[rare]).item<double>() == 5 / 2.0);
    CHECK_FALSE(g.contains(unused));
  });
}

TEST_CASE("one pass may reach two groups, in another order on each rank") {
  on_ranks({2}, [](const dist::Group& world) {
    const Standard a(world);
    const Standard b(dist::init({.timeout = std::chrono::seconds(60)}));
    const Tensor first = world.rank() == 0 ? a.w * a.x : 5 * b.w * b.x;
    const Tensor second = world.rank() == 0 ? 5 * b.w * b.x : a.w * a.x;
    const Gradients g = backward(mean(unsqueeze(first + second, 0)));
    CHECK(g[a.w].item<double>() == 2);
    CHECK(g[b.w].item<double>() == 10);
  });
}

TEST_CASE("a result outlives its group, even one that an exception ends") {
  on_ranks({2}, [](const dist::Group& world) {
    Tensor total;
    CHECK(error_of([&] {
            const dist::Group group = dist::init();
            total = dist::all_reduce(scalar(1 + world.rank()), group);
            throw Error("of the program's own");
          }) == has("own"));
    CHECK(total.item<double>() == 3);
  });
}

TEST_CASE("a bucket's reduction starts while backward still runs") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor early = variable(ones({1'000'000}));
    const Tensor late = variable(ones({1'000'000}));
    dist::replicate({early, late}, world);
    backward(sum(early));  // the first pass also compares the replicas
    std::uint64_t at_first_layer = 0;
    const Tensor hidden = watched(early, [&] { at_first_layer = collectives_so_far(world); });
    const std::uint64_t before = collectives_so_far(world);
    backward(sum(hidden * late));
    CHECK(at_first_layer == before + 2);  // the agreement, and the last layer's bucket
    CHECK(collectives_so_far(world) == before + 3);
  });
}

TEST_CASE("synchronisation survives a conversion, a load, and a call of a child") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model{nn::Linear(1, 1, {.bias = false})};
    model.replicate(world);
    model.to(DType::f64);
    model.to(world.device());
    model.load_state_dict({{"0.weight", ones({1, 1})}});
    const Tensor loss = mean(model[0](full({1, 1}, 1 + 2 * world.rank(), f64)));
    CHECK(backward(loss)[model.parameters()[0]].item<double>() == 2);
  });
}

}  // namespace weft::test
