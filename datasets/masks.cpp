#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/masks.h>

#include <cmath>
#include <numeric>

#include "autograd/distributed/global.h"
#include "autograd/distributed/invariants.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"
#include "tensor/kernels/philox.h"

namespace weft::datasets {
namespace {

using Indices = std::vector<std::int64_t>;

/// The draws of one step, in sequence. An epoch keys `shuffled_patches`, so these count from -1
/// down.
class Random {
 public:
  Random(std::uint64_t seed, std::int64_t step)
      : key_(RandomKey(seed, Purpose::patches)[-1 - step]) {}

  double fraction() { return key_.uniform(next_++); }
  std::int64_t below(std::int64_t end) {
    return static_cast<std::int64_t>(fraction() * static_cast<double>(end));
  }

 private:
  RandomKey key_;
  std::uint64_t next_ = 0;
};

double within(Range range, double fraction) { return std::lerp(range.low, range.high, fraction); }

Size2d sides_of(double area, double aspect) {
  return {std::llround(std::sqrt(area * aspect)), std::llround(std::sqrt(area / aspect))};
}

/// The patches of a rectangle whose corner is among the first `places` rows and columns.
Indices rectangle(Size2d grid, Size2d sides, Size2d places, Random& random) {
  const std::int64_t top = random.below(places.height);
  const std::int64_t left = random.below(places.width);
  Indices patches;
  for (std::int64_t y = top; y < top + sides.height; ++y) {
    for (std::int64_t x = left; x < left + sides.width; ++x) patches.push_back(y * grid.width + x);
  }
  return patches;
}

/// Tries ten rectangles, and returns the new patches of the first that adds from 1 to `most`.
Indices next_block(std::span<const std::uint8_t> mask, Size2d grid, std::int64_t smallest,
                   std::int64_t most, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        within({static_cast<double>(smallest), static_cast<double>(most)}, random.fraction());
    const Size2d sides = sides_of(area, std::pow(0.3, 2 * random.fraction() - 1));
    if (sides.height >= grid.height || sides.width >= grid.width) continue;
    Indices added = rectangle(
        grid, sides, {grid.height - sides.height + 1, grid.width - sides.width + 1}, random);
    std::erase_if(added, [&](std::int64_t patch) { return mask[patch] != 0; });
    if (!added.empty() && std::ssize(added) <= most) return added;
  }
  return {};
}

void check_grid(const char* op, std::int64_t images, Size2d grid) {
  if (images < 1 || std::min(grid.height, grid.width) < 2)
    fail("{}: needs some images and a grid of at least 2 by 2, got {} and {} by {}", op, images,
         grid.height, grid.width);
}

void check_range(const char* op, const char* name, Range range, double most = 1) {
  if (!(range.low > 0 && range.low <= range.high && range.high <= most))
    fail("{}: {} needs 0 < low <= high <= {}, got {} to {}", op, name, most, range.low, range.high);
}

/// One draw decides both the area and the aspect, as in the authors' code.
Size2d block_sides(Size2d grid, Range area, Range aspect, Random& random) {
  const double draw = random.fraction();
  const auto patches = static_cast<double>(grid.height * grid.width);
  const Size2d sides = sides_of(std::floor(patches * within(area, draw)), within(aspect, draw));
  return {std::clamp<std::int64_t>(sides.height, 1, grid.height - 1),
          std::clamp<std::int64_t>(sides.width, 1, grid.width - 1)};
}

struct ImageBlocks {
  Indices context;
  Indices targets;
};

}  // namespace

Tensor block_masks(std::int64_t images, Size2d grid, BlockMaskOptions options) {
  check_grid("block_masks", images, grid);
  check_range("block_masks", "images", {options.images, options.images});
  check_range("block_masks", "ratio", options.ratio);
  if (options.smallest_block < 0)
    fail("block_masks: smallest_block must be from 0 up, got {}", options.smallest_block);
  Random random(options.seed, options.step);
  const std::int64_t patches = grid.height * grid.width;
  const double chosen = std::max(1.0, std::floor(options.images * static_cast<double>(images)));
  Indices order(images);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::uint8_t> masks(images * patches);
  for (std::int64_t i = 0; static_cast<double>(i) < chosen; ++i) {
    std::swap(order[i], order[i + random.below(images - i)]);
    const std::span mask(&masks[order[i] * patches], patches);
    const double ratio =
        within(options.ratio, (static_cast<double>(i) + random.fraction()) / chosen);
    auto left = static_cast<std::int64_t>(ratio * static_cast<double>(patches));
    while (left > 0) {
      const Indices added = next_block(mask, grid, options.smallest_block, left, random);
      if (added.empty()) break;
      for (const std::int64_t patch : added) mask[patch] = 1;
      left -= std::ssize(added);
    }
    if (std::ranges::count(mask, 1) == 0) mask[random.below(patches)] = 1;
  }
  return reshape(tensor(masks), {images, patches}).to(DType::boolean);
}

MultiBlockMasks multi_block_masks(std::int64_t images, Size2d grid, MultiBlockOptions options) {
  constexpr const char* op = "multi_block_masks";
  check_grid(op, images, grid);
  check_range(op, "target_area", options.target_area);
  check_range(op, "target_aspect", options.target_aspect, 100);
  check_range(op, "context_area", options.context_area);
  if (options.targets < 1 || options.targets > 64 || options.smallest_context < 1)
    fail<InputError>("{}: needs from 1 to 64 targets and a patch of context, got {} and {}", op,
                     options.targets, options.smallest_context);
  Random random(options.seed, options.step);
  const Size2d target = block_sides(grid, options.target_area, options.target_aspect, random);
  const Size2d context = block_sides(grid, options.context_area, {1, 1}, random);
  const auto placed = [&](Size2d sides) {
    return rectangle(grid, sides, {grid.height - sides.height, grid.width - sides.width}, random);
  };
  const auto draw_blocks = [&](std::int64_t fewest) {
    for (int attempt = 0; attempt < 10'000; ++attempt) {
      ImageBlocks blocks{placed(context), {}};
      std::vector<bool> is_target(grid.height * grid.width);
      for (std::int64_t i = 0; i < options.targets; ++i) {
        for (const std::int64_t patch : placed(target)) {
          blocks.targets.push_back(patch);
          is_target[patch] = true;
        }
      }
      std::erase_if(blocks.context, [&](std::int64_t patch) { return is_target[patch]; });
      if (std::ssize(blocks.context) >= fewest) return blocks;
    }
    fail<InputError>(
        "{}: on a grid of {} by {}, {} targets leave no context of {} patches; use smaller "
        "patches, or fewer targets",
        op, grid.height, grid.width, options.targets, fewest);
  };

  constexpr std::int64_t deciding = 128;
  std::vector<ImageBlocks> all;
  std::int64_t length = grid.height * grid.width;
  for (std::int64_t image = 0; image < images; ++image) {
    all.push_back(draw_blocks(image < deciding ? options.smallest_context : length));
    length = std::min(length, std::ssize(all.back().context));
  }
  ImageBlocks joined;
  for (const auto& [own_context, own_targets] : all) {
    joined.context.insert(joined.context.end(), own_context.begin(), own_context.begin() + length);
    joined.targets.insert(joined.targets.end(), own_targets.begin(), own_targets.end());
  }
  return {reshape(tensor(joined.context), {images, length}),
          reshape(tensor(joined.targets), {images, options.targets, -1})};
}

Tensor select_masked(const Operand& tokens, const Tensor& mask) {
  const Shape& shape = tokens.shape();
  if (shape.size() != 3 || mask.dtype() != DType::boolean ||
      mask.shape() != Shape{shape[0], shape[1]}) {
    fail(
        "select_masked: needs tokens [images, patches, width] and a bool mask [images, patches], "
        "got {} and {} {}",
        shape, mask.dtype(), mask.shape());
  }
  const auto selected = [&](const Operand& rows, const Tensor& own_mask) {
    Indices indices;
    for (std::int64_t i = 0;
         const std::int64_t bit : own_mask.to(DType::i64).to_vector<std::int64_t>()) {
      if (bit != 0) indices.push_back(i);
      ++i;
    }
    return index_select({reshape(rows, {own_mask.size(), shape[2]}), rows.where()}, 0,
                        tensor(indices).to(rows.device()));
  };
  if (!is_global(tokens)) return selected(tokens, gathered(mask));

  const Operand rows = split_by_rows(tokens);
  const SplitLayout& held = layout_of(rows);
  const SharedScope scope(held.group);
  const Tensor whole = whole_of({mask, tokens.where()}, held.group);
  const Indices counts = sum(whole, 1).to_vector<std::int64_t>();
  SplitLayout layout{held.group};
  for (auto count = counts.begin(); const auto& [rank, length] : held.runs) {
    layout.append({rank, std::accumulate(count, count + length, std::int64_t{0})});
    count += length;
  }
  Tensor own = selected({part_of(rows), tokens.where()}, take(whole, 0, held.own_ranges()));
  pass_on({"select_masked"}, tokens.where(), std::array{part_of(rows), whole}, own);
  return make_global(own, layout);
}

}  // namespace weft::datasets
