#include "datasets/value_range.h"

#include <algorithm>
#include <cmath>

#include "datasets/image/formats.h"
#include "datasets/thread_pool.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

/// The extremes of some values, and the lowest but one.
struct Extremes {
  void add(double value) {
    if (value != low) next = std::min(next, std::max(value, low));
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double low = INFINITY;
  double next = INFINITY;
  double high = -INFINITY;
};

/// A file that cannot be read has no values.
Extremes values_in(const std::filesystem::path& file) try {
  const Region whole = open_image(file)->decode({}, 1);
  return whole.bitmap.visit([&](const auto* values) {
    Extremes found;
    for (const auto value : std::span(values, whole.bitmap.pixels() * whole.bitmap.channels))
      found.add(value);
    return found;
  });
} catch (const InputError&) {
  return {};
}

bool are_masks(const std::vector<std::string>& files) {
  double high = 0;
  for (const std::string& file : files) {
    if (const int bits = header_of(file).bits; bits == 0 || bits > 16) return false;
    high = std::max(high, values_in(file).high);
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

void refuse_sentinel(Range values, double next) {
  if (values.low >= 0 || next >= values.high || next - values.low <= 2 * (values.high - next))
    return;
  fail<InputError>(
      "its value {:g} lies far below all others, as if it marked missing data; give the values of "
      "black and white, as in --value-range {:g},{:g}",
      values.low, next, values.high);
}

std::optional<Range> range_of_files(const Images& files, bool is_used) {
  const Index count = std::min<Index>(files.size(), 1000);
  std::vector<std::string> sample(count);
  for (Index i = 0; i < count; ++i) sample[i] = files.name(i * files.size() / count);
  if (are_masks(sample)) return Range{0, 1};

  const auto others = std::ranges::stable_partition(
      sample, [](const std::string& file) { return header_of(file).bits > 8; });
  const std::vector<std::string> of_bytes(others.begin(), others.end());
  sample.resize(sample.size() - of_bytes.size());
  if (sample.empty()) return std::nullopt;
  std::vector<Extremes> found(sample.size());
  ThreadPool pool(0);
  std::vector<std::future<void>> jobs(sample.size());
  for (std::size_t i = 0; i < sample.size(); ++i)
    jobs[i] = pool.submit([&, i] { found[i] = values_in(sample[i]); });
  Extremes all;
  std::string lowest;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    jobs[i].get();
    if (found[i].low < all.low) lowest = sample[i];
    for (const double value : {found[i].low, found[i].next, found[i].high}) {
      if (std::isfinite(value)) all.add(value);
    }
  }
  if (all.low > all.high) return std::nullopt;
  try {
    if (is_used) refuse_sentinel({all.low, all.high}, all.next);
  } catch (const InputError& error) {
    fail<InputError>("cannot scale {}: {}", io::printable(lowest), error.what());
  }
  const Range range = range_covering(all.low, all.high);
  // Files of 8 bits take such a low range too, and photographs would turn white.
  const auto exceeds = [&](const std::string& file) { return values_in(file).high > range.high; };
  if (range.high < 255 && std::ranges::any_of(of_bytes, exceeds)) {
    fail<InputError>(
        "{} has values from {:g} to {:g}, like a mask or a depth map, and other images have 8 "
        "bits; "
        "keep one kind in the data",
        io::printable(lowest), all.low, all.high);
  }
  return range;
}

}  // namespace weft::datasets
