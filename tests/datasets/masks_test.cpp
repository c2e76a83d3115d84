#include <set>

#include "tests/support/support.h"

namespace weft::test {

using Indices = std::vector<std::int64_t>;

TEST_CASE("block masks cover half of the images, at ratios across their range" * cpu_only()) {
  const Tensor masks = datasets::block_masks(200, 14, {.seed = 1, .step = 5});
  REQUIRE(masks.shape() == Shape{200, 196});
  Indices counts = sum(masks, 1).to_vector<std::int64_t>();
  CHECK(std::count(counts.begin(), counts.begin() + 100, 0) > 25);  // which ones is random
  std::ranges::sort(counts);
  CHECK(counts[99] == 0);
  for (int i = 0; i < 100; ++i) {
    CHECK(counts[100 + i] <= 196 * (0.1 + 0.004 * (i + 1)));
    CHECK(counts[100 + i] >= 196 * (0.1 + 0.004 * i) - 12);
  }
  // Of independent patches at these ratios, a third would have a masked neighbour below.
  const Tensor grid = reshape(masks, {200, 14, 14});
  const Tensor pairs = slice(grid, 1, 0, 13) & slice(grid, 1, 1, 14);
  CHECK(sum(pairs).item<double>() > 0.6 * sum(masks).item<double>());

  CHECK(gap(datasets::block_masks(200, 14, {.seed = 1, .step = 5}), masks) == 0);
  CHECK(gap(datasets::block_masks(200, 14, {.seed = 1, .step = 6}), masks) > 0);
  CHECK(gap(datasets::block_masks(200, 14, {.seed = 2, .step = 5}), masks) > 0);
  CHECK(sum(datasets::block_masks(1, 2)).item<int>() == 1);
}

TEST_CASE("a context never shows a target, and the targets are rectangles of one size" *
          cpu_only()) {
  for (const std::int64_t step : {0, 1, 2}) {
    const auto [context, targets] =
        datasets::multi_block_masks(300, 16, {.step = step, .smallest_context = 11});
    CHECK(context.shape()[1] >= 11);
    CHECK(targets.shape()[1] == 4);
    CHECK(std::abs(static_cast<double>(targets.shape()[2]) / 256 - 0.175) < 0.04);
    int faults = 0;
    for (int image = 0; image < 300; ++image) {
      const Indices seen = select(context, 0, image).to_vector<std::int64_t>();
      for (const Tensor& block : split(select(targets, 0, image), 1)) {
        const Indices patches = block.to_vector<std::int64_t>();
        const std::int64_t across = patches.back() - patches.front();
        faults += (across / 16 + 1) * (across % 16 + 1) != std::ssize(patches) ? 1 : 0;
        faults += std::ranges::find_first_of(seen, patches) != seen.end() ? 1 : 0;
      }
      faults += std::set(seen.begin(), seen.end()).size() != seen.size() ? 1 : 0;
    }
    CHECK(faults == 0);
    // A larger batch does not shorten the contexts.
    CHECK(gap(datasets::multi_block_masks(128, 16, {.step = step, .smallest_context = 11}).context,
              slice(context, 0, 0, 128)) == 0);
  }
}

TEST_CASE("masked tokens are selected in order, and of a global tensor without a gather") {
  on_ranks({3}, [](const dist::Group& world) {
    const Tensor tokens = reshape(arange(8).to(DType::f64), {4, 2, 1});
    const Tensor mask = tensor<bool>({true, false, false, false, true, true, false, true}, {4, 2});
    CHECK(values(datasets::select_masked(tokens, mask)) == Values{0, 4, 5, 7});
    const Tensor global = dist::from_local(rows_of(tokens, {1, 1, 2}, world), world);
    const Tensor selected = datasets::select_masked(global, mask);
    CHECK(dist::implicit_gathers(world) == 0);
    CHECK(dist::local_part(selected).size() == Indices{1, 0, 3}[world.rank()]);
    CHECK(values(selected) == Values{0, 4, 5, 7});
  });
}

TEST_CASE("masks that cannot be made are refused" * cpu_only()) {
  CHECK(error_of([] { datasets::block_masks(4, {1, 8}); }) == has("2 by 2", "1 by 8"));
  CHECK(error_of([] { datasets::block_masks(4, 8, {.ratio = {0.5, 0.1}}); }) == has("ratio"));
  CHECK(error_of<InputError>([] { datasets::multi_block_masks(4, 2); }) ==
        has("no context", "smaller patches"));
  CHECK(error_of([] {
          datasets::select_masked(zeros({2, 3, 1}), zeros({2, 3}));
        }) == has("bool mask", "f32"));
}

}  // namespace weft::test
