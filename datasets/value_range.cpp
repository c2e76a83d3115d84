#include "datasets/value_range.h"

#include <weft/tensor/error.h>

#include <algorithm>
#include <cmath>

#include "datasets/image/decoder.h"
#include "datasets/thread_pool.h"

namespace weft::datasets {
namespace {

/// The smallest and the largest value in a file, or nothing if it cannot be read.
std::optional<Range> values_in(const std::filesystem::path& file) try {
  const Region whole = open_image(file)->decode({}, 1);
  return whole.bitmap.visit([&](const auto* values) {
    const auto [low, high] =
        std::ranges::minmax(std::span(values, whole.bitmap.pixels() * whole.bitmap.channels));
    return Range{static_cast<double>(low), static_cast<double>(high)};
  });
} catch (const InputError&) {
  return std::nullopt;
}

bool are_masks(const std::vector<std::string>& files) {
  double high = 0;
  for (const std::string& file : files) {
    if (png_bit_depth(file) == 0) return false;
    high = std::max(high, values_in(file).value_or(Range()).high);
    if (high > 1) return false;
  }
  return high == 1;
}

}  // namespace

std::optional<Range> RangeChoice::requested(bool are_bytes) const {
  if (given || !of_encoder) return given;
  const bool is_of_bytes = of_encoder->low >= 0 && of_encoder->high > 1 && of_encoder->high <= 255;
  return !are_bytes || is_of_bytes ? of_encoder : std::nullopt;
}

Range range_covering(double low, double high) {
  const double white = std::max(std::exp2(std::ceil(std::log2(std::abs(high) + 1))) - 1, 1.0);
  if (low >= 0 && 2 * (high - low) >= white) return {0, white};
  return {low, high > low ? high : low + std::max(std::abs(low), 1.0)};
}

std::optional<Range> range_of_files(const Images& files) {
  const Index count = std::min<Index>(files.size(), 1000);
  std::vector<std::string> sample(count);
  for (Index i = 0; i < count; ++i) sample[i] = files.name(i * files.size() / count);
  if (are_masks(sample)) return Range{0, 1};

  std::erase_if(sample, [](const std::string& file) { return png_bit_depth(file) != 16; });
  if (sample.empty()) return std::nullopt;
  std::vector<std::optional<Range>> found(sample.size());
  ThreadPool pool(0);
  std::vector<std::future<void>> jobs(sample.size());
  for (std::size_t i = 0; i < sample.size(); ++i)
    jobs[i] = pool.submit([&, i] { found[i] = values_in(sample[i]); });
  Range all{INFINITY, 0};
  for (std::size_t i = 0; i < sample.size(); ++i) {
    jobs[i].get();
    const Range one = found[i].value_or(all);
    all = {std::min(all.low, one.low), std::max(all.high, one.high)};
  }
  return all.low <= all.high ? std::optional(range_covering(all.low, all.high)) : std::nullopt;
}

}  // namespace weft::datasets
