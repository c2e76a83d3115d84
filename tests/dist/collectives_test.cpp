// Every collective against a plain function of all the ranks' inputs, with two derivatives.
#include <thread>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using All = std::vector<Tensor>;
using Rows = std::vector<std::int64_t>;

struct Case {
  const char* name;
  bool rows_differ;
  std::function<Tensor(const Tensor&, const dist::Group&)> collective;
  /// What rank `r` gets, from every rank's input.
  std::function<Tensor(const All&, int r)> plain;
};

Tensor total(const All& x) { return x[0] + x[1] + x[2]; }
Tensor none(const Tensor& x) { return slice(x, 0, 0, 0); }
Tensor stretch(const Tensor& x, const Rows& edges, int r) {
  return slice(x, 0, edges[r], edges[r + 1]);
}

// On three ranks, with 4 rows each, or else with 4, 0 and 2.
const std::vector<Case> cases{
    {"sum", false, [](auto& x, auto& g) { return dist::all_reduce(x, g, dist::Reduction::sum); },
     [](auto& x, int) { return total(x); }},
    {"mean", false, [](auto& x, auto& g) { return dist::all_reduce(x, g, dist::Reduction::mean); },
     [](auto& x, int) { return total(x) / 3; }},
    {"max", false, [](auto& x, auto& g) { return dist::all_reduce(x, g, dist::Reduction::max); },
     [](auto& x, int) { return maximum(maximum(x[0], x[1]), x[2]); }},
    {"min", false, [](auto& x, auto& g) { return dist::all_reduce(x, g, dist::Reduction::min); },
     [](auto& x, int) { return minimum(minimum(x[0], x[1]), x[2]); }},
    {"broadcast", false, [](auto& x, auto& g) { return dist::broadcast(x, g, 1); },
     [](auto& x, int) { return x[1]; }},
    {"reduce", false, [](auto& x, auto& g) { return dist::reduce(x, g, 2); },
     [](auto& x, int r) { return total(x) * (r == 2 ? 1 : 0); }},
    {"reduce_scatter", false, [](auto& x, auto& g) { return dist::reduce_scatter(x, g); },
     [](auto& x, int r) {
       return stretch(total(x), {0, 2, 3, 4}, r);
     }},
    {"reduce_scatter, unequal", false,
     [](auto& x, auto& g) {
       return dist::reduce_scatter(x, g, {1, 0, 3});
     },
     [](auto& x, int r) {
       return stretch(total(x), {0, 1, 1, 4}, r);
     }},
    {"all_gather", true, [](auto& x, auto& g) { return dist::all_gather(x, g); },
     [](auto& x, int) { return cat(x); }},
    {"gather", true, [](auto& x, auto& g) { return dist::gather(x, g, 1); },
     [](auto& x, int r) { return r == 1 ? cat(x) : none(x[0]); }},
    {"scatter", true, [](auto& x, auto& g) { return dist::scatter(x, g, 2); },
     [](auto& x, int r) {
       return stretch(x[2], {0, 1, 2, 2}, r);
     }},
    {"scatter, unequal", true,
     [](auto& x, auto& g) {
       return dist::scatter(x, g, 0, {0, 3, 1});
     },
     [](auto& x, int r) {
       return stretch(x[0], {0, 0, 3, 4}, r);
     }},
    {"all_to_all", true, [](auto& x, auto& g) { return dist::all_to_all(x, g); },
     [](auto& x, int r) {
       return cat({stretch(x[0], {0, 2, 3, 4}, r), stretch(x[2], {0, 1, 2, 2}, r)});
     }},
    {"all_to_all, unequal", true,
     [](auto& x, auto& g) {
       return dist::all_to_all(x, g, {0, x.shape()[0] / 2, x.shape()[0] / 2});
     },
     [](auto& x, int r) {
       return cat({stretch(x[0], {0, 0, 2, 4}, r), stretch(x[2], {0, 0, 1, 2}, r)});
     }},
    {"ring_shift", true, [](auto& x, auto& g) { return dist::ring_shift(x, g); },
     [](auto& x, int r) { return x[(r + 2) % 3]; }},
    {"ring_shift, back", true, [](auto& x, auto& g) { return dist::ring_shift(x, g, -4); },
     [](auto& x, int r) { return x[(r + 1) % 3]; }},
};

Tensor loss_of(const Tensor& y, int rank) { return sum(sin(y * (rank + 1))); }

Gradients differentiable(const Tensor& loss) {
  return vjp(loss, scalar(1), {.differentiable = true});
}

Tensor or_zeros(const Gradients& gradients, const Tensor& x) {
  return gradients.contains(x) ? gradients[x] : zeros_like(x);
}

}  // namespace

TEST_CASE(
    "each collective has the value, the gradient and the second derivative of its plain twin") {
  on_ranks({3}, [](const dist::Group& world) {
    const int rank = world.rank();
    for (const Case& row : cases) {
      INFO(std::string(row.name));
      manual_seed(1);
      All inputs(3);
      for (int r = 0; r < 3; ++r)  // transposed, so that no row is one stretch of memory
        inputs[r] =
            variable(transpose(randn({2, row.rows_differ ? Rows{4, 0, 2}[r] : 4}, f64), 0, 1));
      Tensor losses = scalar(0);
      for (int r = 0; r < 3; ++r) losses = losses + loss_of(row.plain(inputs, r), r);
      const Gradients first = differentiable(losses);
      Tensor penalties = scalar(0);
      for (int r = 0; r < 3; ++r) penalties = penalties + loss_of(or_zeros(first, inputs[r]), r);

      const Tensor x = variable(inputs[rank]);
      const Tensor y = row.collective(x, world);
      const Tensor slope = differentiable(dist::all_reduce(loss_of(y, rank), world))[x];
      CHECK(gap(y, row.plain(inputs, rank)) < 1e-14);
      CHECK(gap(slope, or_zeros(first, inputs[rank])) < 1e-13);
      CHECK(gap(backward(dist::all_reduce(loss_of(slope, rank), world))[x],
                or_zeros(backward(penalties), inputs[rank])) < 1e-12);
    }
  });
}

TEST_CASE("gather and broadcast sum their gradients, and a loss that the ranks share counts once") {
  on_ranks({2}, [](const dist::Group& world) {
    const bool is_first = world.rank() == 0;
    const Tensor x = variable(tensor<double>({is_first ? 3.0 : 5.0}));
    const Tensor upstream = is_first ? tensor<double>({1, 2}) : tensor<double>({10, 20});
    CHECK(backward(dist::all_reduce(sum(dist::all_gather(x, world) * upstream), world))[x]
              .item<double>() == (is_first ? 11 : 22));
    CHECK(backward(square(dist::broadcast(x, world)))[x].item<double>() == (is_first ? 6 : 0));

    const Tensor w = variable(ones({1}, f64));
    const Tensor t = variable(scalar(1));
    dist::replicate({w, t}, world);
    const Gradients g = backward(t * sum(dist::all_gather(w * (is_first ? 1 : 3), world)));
    CHECK(g[w].item<double>() == 4);
    CHECK(g[t].item<double>() == 4);
  });
}

TEST_CASE("ranks that tie share a maximum's gradient, and collectives keep their dtype") {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor x = variable(scalar(std::min(world.rank(), 1)));
    CHECK(backward(dist::all_reduce(x, world, dist::Reduction::max))[x].item<double>() ==
          (world.rank() == 0 ? 0 : 0.5));
    CHECK(dist::ring_shift(scalar(world.rank()), world).item<int>() == (world.rank() + 2) % 3);
    for (const DType dtype : {DType::bf16, DType::i64, DType::u8}) {
      const Tensor own = full({3}, world.rank() + 1, {.dtype = dtype});
      for (const auto& [result, expected] : std::vector<std::pair<Tensor, int>>{
               {dist::broadcast(own, world, 1), 2},
               {dist::reduce_scatter(own, world), 6},
               {dist::reduce(own, world), world.rank() == 0 ? 6 : 0},
               {dist::all_reduce(own, world, dist::Reduction::max), 3}}) {
        CHECK(result.dtype() == dtype);
        CHECK(values(result).front() == expected);
      }
      CHECK(values(dist::all_to_all(own, world)) == Values{1, 2, 3});
    }
    const Tensor large = full({300'000}, world.rank());
    CHECK(mean(dist::all_to_all(large, world)).item<double>() == 1);
  });
}

TEST_CASE("a chunked all-reduce is right, down to a last chunk of one element" * cpu_only()) {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor places = arange(3 * (4 << 20) / 8 * 2 + 1);
    const Tensor own = places * (world.rank() + 1);
    CHECK(max(abs(dist::all_reduce(own, world) - 6 * places)).item<std::int64_t>() == 0);
    CHECK(max(abs(own - places * (world.rank() + 1))).item<std::int64_t>() == 0);
  });
}

TEST_CASE("subgroups compute side by side, nest, and outlive their parent") {
  on_ranks({4}, [](const dist::Group& world) {
    const dist::Group parent = dist::init();
    const dist::Group pair = parent.split(world.rank() % 2);
    const dist::Group three = parent.split(world.rank() == 1 ? -7 : 5);
    CHECK(pair.rank() == world.rank() / 2);
    CHECK(three.size() == (world.rank() == 1 ? 1 : 3));
    CHECK(three.device() == world.device());
    const dist::Group nested = three.split(three.rank() / 2);
    Tensor kept = dist::all_reduce(variable(scalar(1)), parent.split(0));
    if (world.rank() > 0) kept = {};  // so rank 0 alone holds on to that subgroup
    dist::barrier(parent);
    parent.leave();

    const Tensor own = tensor<double>({1.0 * world.rank()});
    for (int round = 0; round <= world.rank() % 2; ++round)  // each pair at its own pace
      CHECK(dist::all_reduce(own, pair).item<int>() == (world.rank() % 2 == 0 ? 2 : 4));
    CHECK(values(dist::all_gather(own, nested)) ==
          (world.rank() % 2 == 0 ? Values{0, 2} : values(own)));
  });
}

TEST_CASE("a barrier blocks every rank until the last has arrived" * cpu_only()) {
  on_ranks({3}, [](const dist::Group& world) {
    const std::filesystem::path mark = std::filesystem::temp_directory_path() / "rank 2 was here";
    if (world.rank() == 2) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      write_file(mark, "");
    }
    dist::barrier(world);
    CHECK(std::filesystem::exists(mark));
  });
}

TEST_CASE("a collective refuses an invalid root, row count or dtype") {
  const dist::Group alone;
  CHECK(values(dist::scatter(arange(2), alone)) == Values{0, 1});
  CHECK(error_of([&] { dist::broadcast(ones({2}), alone, 1); }) ==
        has("broadcast", "from 0 to 0, got 1"));
  CHECK(error_of([&] { dist::gather(scalar(1), alone); }) == has("gather", "scalar"));
  CHECK(error_of([&] { dist::all_to_all(ones({2}), alone, {3}); }) == has("add up to 2, got [3]"));
  CHECK(error_of([&] {
          dist::reduce_scatter(ones({2}), alone, {1, 1});
        }) == has("each of 1 ranks"));
  CHECK(error_of([&] { dist::all_reduce(arange(2), alone, dist::Reduction::mean); }) ==
        has("mean", "i64"));
  CHECK(error_of([] { dist::init({.bucket_bytes = 0}); }) == has("bucket_bytes"));
}

}  // namespace weft::test
