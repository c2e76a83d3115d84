// Micro-batches, and `check_split`, which must pass correct programs and catch wrong ones.
#include "tests/support/support.h"

namespace weft::test {
namespace {

using Loss = std::function<Tensor(nn::Sequential&, const nn::Portion&)>;

nn::Sequential two_layers(const dist::Group& /*group*/) {
  return {nn::Linear(3, 4), nn::GELU(), nn::Linear(4, 2)};
}

nn::SplitCheck check(const Loss& loss, const dist::Group& world,
                     const nn::SplitOptions& options = {}) {
  manual_seed(world.rank());  // rank 0's batch counts
  return nn::check_split(
      two_layers,
      [&](nn::Sequential& model, const nn::Portion& own) { return backward(loss(model, own)); },
      {randn({12, 3}), randn({12, 3})}, world, options);
}

Tensor correlation_loss(const Tensor& a, const Tensor& b, const dist::Group& group) {
  return sum(square(dist::all_reduce(matmul(transpose(a, 0, 1), b), group) / 12 - eye(2, f64)));
}

/// The loss of a program, which takes the usual wrong turn if `is_wrong`.
using SplitProgram = std::function<Tensor(nn::Sequential&, const nn::Portion&, bool is_wrong)>;

const std::map<std::string, SplitProgram> programs{
    {"a statistic that is detached before it is reduced",
     [](auto& model, auto& own, bool is_wrong) {
       const Tensor z = model(own.batch[0]);
       // The usual trick puts this rank's own part back on the tape, and so gets the right loss.
       const Tensor part = sum(z, 0);
       const Tensor total = is_wrong
                                ? dist::all_reduce(detach(part), own.group) + part - detach(part)
                                : dist::all_reduce(part, own.group);
       return averaged(sum(square(total)), own.group);
     }},
    {"standardisation on each rank",
     [](auto& model, auto& own, bool is_wrong) {
       const auto standardized = [&](const Tensor& z) {
         return is_wrong ? (z - mean(z, 0)) / stddev(z, 0) : nn::standardize(z, own.group);
       };
       const Tensor a = standardized(model(own.batch[0]));
       return correlation_loss(a, standardized(model(own.batch[1])), own.group);
     }},
    {"a mean of the ranks' means",
     [](auto& model, auto& own, bool is_wrong) {
       const Tensor items = sum(square(model(own.batch[0])), 1);
       return is_wrong ? averaged(mean(items), own.group) : mean(items);
     }},
    {"negatives that are gathered without their gradient",
     [](auto& model, auto& own, bool is_wrong) {
       const Tensor z = model(own.batch[0]);
       Tensor all = dist::all_gather(is_wrong ? detach(z) : z, own.group);
       if (is_wrong)
         all = cat({slice(all, 0, 0, own.rows.begin), z, slice(all, 0, own.rows.end, 12)});
       return dist::batch_mean(logsumexp(matmul(z, transpose(all, 0, 1)), 1), own.group);
     }},
    {"noise that every rank draws for its own rows",
     [](auto& model, auto& own, bool is_wrong) {
       const Tensor noise = is_wrong ? randn({own.rows.size(), 3}, f64)
                                     : slice(randn({12, 3}, f64), 0, own.rows.begin, own.rows.end);
       return sum(dist::batch_mean(square(model(noise)), own.group));
     }},
};

/// Its buffers do not reach the gradient.
struct WithBuffers : nn::Module {
  nn::Linear layer{3, 2};
  Tensor mask = variable(tensor<double>({0, -INFINITY, NAN}), {.trainable = false});
  Tensor centre = variable(zeros({3}), {.trainable = false});

  void declare(nn::Members& members) override {
    members.child("layer", layer);
    members.buffer("mask", mask);
    members.buffer("centre", centre);
  }
};

}  // namespace

TEST_CASE("check_split catches five wrong programs, and passes their corrected versions") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const auto& entry : programs) {
      for (const bool is_wrong : {false, true}) {
        const nn::SplitCheck result =
            check([&](auto& model, auto& own) { return entry.second(model, own, is_wrong); }, world,
                  {.shard = is_wrong});
        INFO(entry.first, ": ", result);
        CHECK(result.first_difference == (is_wrong ? "0.weight" : ""));
        CHECK((is_wrong ? result.gap > 1e-2 : result.gap < 1e-12));
      }
    }
    // A fault on one rank and in one parameter is named on all.
    const nn::SplitCheck late = check(
        [](nn::Sequential& model, const nn::Portion& own) {
          return sum(dist::batch_mean(model(own.batch[0]), own.group)) +
                 averaged(sum(model.parameters()[3]) * own.group.rank(), own.group);
        },
        world);
    CHECK(late.first_difference == "2.bias");

    const nn::SplitCheck refused =
        check([](auto& model, auto& own) { return sum(model(own.batch[0])); }, world);
    CHECK((refused.is_refused && !refused.passed()));
    CHECK(refused.first_difference == has("the loss differs between ranks"));

    const auto as_one_process = [](nn::Sequential& model, const nn::Portion& own) {
      return sum(square(matmul(transpose(model(own.batch[0]), 0, 1), dropout(own.batch[1], 0.5))));
    };
    CHECK(check(as_one_process, world, {.global = true}).gap < 1e-12);

    const auto row_by_row = [](nn::Sequential& model, const nn::Portion& own) {
      Gradients total;
      for (std::int64_t row = 0; row < own.rows.size(); ++row)
        total.accumulate(
            backward(sum(square(model(slice(own.batch[0], 0, row, row + 1)))), {.reduce = false}),
            1);
      return total;
    };
    CHECK(nn::check_split(two_layers, row_by_row, {randn({3, 3})}, world, {.shares = {0, 3}})
              .passed());
  });
}

TEST_CASE("check_split compares the gradients of variables outside the model") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool is_replicated : {true, false}) {
      Tensor head;
      const auto build = [&](const dist::Group& group) {
        head = variable(ones({2}, f64));
        if (is_replicated) dist::replicate({head}, group);
        return two_layers(group);
      };
      const auto step = [&](nn::Sequential& model, const nn::Portion& own) {
        const Tensor input = variable(own.batch[0]);  // it is rightly each rank's own
        return backward(sum(dist::batch_mean(square(model(input) * head), own.group)));
      };
      CHECK(nn::check_split(build, step, {randn({12, 3})}, world).first_difference ==
            (is_replicated ? "" : "variable 1 outside the model, of shape [2]"));
    }
  });
}

TEST_CASE("check_split catches a buffer that moves by a rank's own rows") {
  on_ranks({2}, [](const dist::Group& world) {
    for (const bool is_wrong : {false, true}) {
      const auto step = [&](WithBuffers& model, const nn::Portion& own) {
        Gradients gradients = backward(sum(dist::batch_mean(model.layer(own.batch[0]), own.group)));
        assign(model.centre, dist::batch_mean(own.batch[0], is_wrong ? dist::Group() : own.group));
        return gradients;
      };
      const nn::SplitCheck result = nn::check_split(
          [](const dist::Group&) { return WithBuffers(); }, step, {randn({12, 3})}, world);
      CHECK(result.first_difference == (is_wrong ? "centre" : ""));
      CHECK(result.is_in_state == is_wrong);
    }
  });
}

TEST_CASE("check_split refuses a step or a model that captures the real group") {
  on_ranks({2}, [](const dist::Group& world) {
    const auto loss_over = [](const dist::Group* captured) -> Loss {
      return [=](auto& model, auto& own) {
        return sum(dist::batch_mean(model(own.batch[0]), captured ? *captured : own.group));
      };
    };
    CHECK(error_of([&] { check(loss_over(&world), world); }) == has("proof_test.cpp", "own.group"));
    const auto build = [&](const dist::Group&) { return nn::ColumnLinear(3, 4, world); };
    const auto step = [](auto& model, auto& own) { return backward(sum(model(own.batch[0]))); };
    CHECK(error_of([&] {
            nn::check_split(build, step, {randn({4, 3})}, world);
          }) == has("its argument in build"));
    CHECK(check(loss_over(nullptr), world).passed());
  });
}

TEST_CASE("check_split refuses a check that could not fail") {
  const Loss plain = [](auto& model, auto& own) { return sum(model(own.batch[0])); };
  CHECK(error_of([&] { check(plain, {}); }) == has("splits nothing", "weft run"));
  CHECK(error_of([&] { check(plain, {}, {.shares = {5}, .micro_batch = 2}); }) ==
        has("the batch of 12, got [5]"));
  CHECK(error_of([&] {
          check([&](auto& model, auto& own) { return 0 * plain(model, own); }, {},
                {.micro_batch = 2});
        }) == has("gradient is zero"));
}

TEST_CASE("micro-batches and ranks are weighted by their items, and one rank may have none") {
  on_ranks({3}, [](const dist::Group& world) {
    for (const bool shards : {false, true}) {
      const Tensor w = variable(ones({1}, f64));
      (shards ? dist::shard : dist::replicate)({w}, world, Source::current());
      const Tensor own = rows_of(tensor<double>({4, 1, 1, 1}), {1, 3, 0}, world);
      CHECK(values(dist::whole_gradient(backward(dist::batch_mean(w * own, world)), w)) ==
            Values{1.75});
      Gradients total;
      for (const Tensor& chunk :
           {slice(own, 0, 0, own.size() / 2), slice(own, 0, own.size() / 2, own.size())})
        total.accumulate(backward(mean(w * chunk), {.reduce = false}),
                         static_cast<double>(chunk.size()));
      CHECK(gap(values(dist::whole_gradient(reduce(total), w)), {1.75}) < 1e-15);
    }
  });
}

TEST_CASE("a loss that couples samples is differentiated once, and not for each chunk") {
  on_ranks({1, 2}, [](const dist::Group& world) {
    nn::Linear layer = placed(nn::Linear(1, 1, {.bias = false}));
    assign(layer.weight, ones({1, 1}));
    const Tensor t = variable(ones({}));
    layer.replicate(world);
    dist::replicate({t}, world);
    const Tensor x = rows_of(tensor<float>({1, 3}, {2, 1}), {2, 0}, world);
    const Gradients g = backward(
        t * square(dist::batch_mean(nn::in_micro_batches(layer, x, world, {.size = 1}), world)));
    CHECK(g[layer.weight].item<double>() == 8);
    CHECK(g[t].item<double>() == 4);
  });
}

TEST_CASE("a chunk holds all views of its samples, with the dropout of one pass") {
  nn::Sequential model =
      placed(nn::Sequential{nn::Dropout(0.5), nn::Linear(4, 4), nn::Dropout(0.5)});
  const Tensor x = randn({10, 4});
  const auto pass = [&](std::int64_t size) {
    const SampleScope samples({.seed = 1, .begin = 3, .end = 8, .views = 2});
    const Tensor before = dropout(x, 0.5);
    return dropout(size == 0 ? model(before) : nn::in_micro_batches(model, before, {}, {size}),
                   0.5);
  };
  CHECK(gap(pass(2), pass(0)) < 1e-6);
  CHECK(gap(named(backward(sum(pass(2))), model), named(backward(sum(pass(0))), model)) < 1e-6);
}

TEST_CASE("micro-batches refuse a batch norm in training, unless each chunk's statistics will do") {
  nn::BatchNorm norm = placed(nn::BatchNorm(1, {.eps = 0}));
  const Tensor x = tensor<float>({0, 2, 10, 30}, {4, 1});
  CHECK(error_of([&] { nn::in_micro_batches(norm, x, {}, {2}); }) ==
        has("BatchNorm", "per_chunk_statistics"));
  nn::Lambda centred([](const Tensor& rows) { return rows - dist::batch_mean(rows, {}); });
  CHECK(error_of([&] { nn::in_micro_batches(centred, x, {}, {2}); }) ==
        has("batch_mean", "whole batch"));
  CHECK(error_of([&] { nn::in_micro_batches(norm, x, {}, {0}); }) == has("positive, got 0"));
  const Tensor y = nn::in_micro_batches(norm, x, {}, {.size = 2, .per_chunk_statistics = true});
  backward(sum(y));
  CHECK(gap(values(y), {-1, 1, -1, 1}) < 1e-6);
  CHECK(norm.num_batches_tracked.item<int>() == 2);
  norm.eval();
  CHECK(gap(nn::in_micro_batches(norm, x, {}, {3}), norm(x)) < 1e-6);
}

}  // namespace weft::test
