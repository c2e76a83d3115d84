#include "autograd/distributed/split_layout.h"

namespace weft {
namespace {

/// Beyond this, a gather is cheaper than the bookkeeping.
constexpr std::int64_t most_runs = 1 << 16;

/// The elements from one index of `dim` to the next.
std::int64_t elements_after(const Shape& shape, int dim) {
  return Shape(std::vector(shape.begin() + dim + 1, shape.end())).elements();
}

/// `pattern` repeats without end. This gives its first `period` indices, if those repeat too.
std::optional<SplitLayout> with_period(const SplitLayout& pattern, std::int64_t period) {
  const std::int64_t given = pattern.size();
  if (pattern.runs.size() == 1)
    return SplitLayout{pattern.group, pattern.dim, {{pattern.runs[0].rank, period}}};
  if (period % given == 0 && period / given <= most_runs / std::ssize(pattern.runs))
    return pattern.repeated(period / given);
  if (given % period != 0 || given / period > std::ssize(pattern.runs)) return std::nullopt;
  const SplitLayout first = pattern.sliced(0, period);
  return first.repeated(given / period) == pattern ? std::optional(first) : std::nullopt;
}

}  // namespace

SplitLayout SplitLayout::of_counts(std::shared_ptr<ProcessGroup> group, int dim,
                                   const std::vector<std::int64_t>& counts) {
  SplitLayout layout{std::move(group), dim};
  for (int rank = 0; const std::int64_t count : counts) layout.append({rank++, count});
  return layout;
}

SplitLayout SplitLayout::even(std::shared_ptr<ProcessGroup> group, int dim, std::int64_t size) {
  std::vector<std::int64_t> counts(group->size(), size / group->size());
  std::fill_n(counts.begin(), size % group->size(), size / group->size() + 1);
  return of_counts(std::move(group), dim, counts);
}

void SplitLayout::append(Run run) {
  if (run.length <= 0) return;
  if (runs.empty() || runs.back().rank != run.rank) runs.push_back({run.rank, 0});
  runs.back().length += run.length;
}

std::int64_t SplitLayout::size() const {
  std::int64_t total = 0;
  for (const Run& run : runs) total += run.length;
  return total;
}

std::vector<IndexRange> SplitLayout::own_ranges() const {
  std::vector<IndexRange> ranges;
  for (std::int64_t begin = 0; const Run& run : runs) {
    if (run.rank == group->rank()) ranges.push_back({begin, begin + run.length});
    begin += run.length;
  }
  return ranges;
}

std::int64_t SplitLayout::own_count(std::int64_t end) const {
  std::int64_t count = 0;
  for (const IndexRange& own : own_ranges())
    count += std::min(own.end, end) - std::min(own.begin, end);
  return count;
}

Shape SplitLayout::own_shape(Shape whole) const {
  whole[dim] = own_count();
  return whole;
}

SplitLayout SplitLayout::sliced(std::int64_t begin, std::int64_t end) const {
  SplitLayout part{group, dim};
  for (std::int64_t first = 0; const Run& run : runs) {
    part.append({run.rank, std::min(end, first + run.length) - std::max(begin, first)});
    first += run.length;
  }
  return part;
}

SplitLayout SplitLayout::repeated(std::int64_t times) const {
  SplitLayout all{group, dim};
  for (std::int64_t copy = 0; copy < times; ++copy) {
    for (const Run& run : runs) all.append(run);
  }
  return all;
}

// In row-major order, the elements' owners form a pattern that repeats. A dimension of the new
// shape can be the split one if the pattern repeats with it, and changes only between its indices.
std::optional<SplitLayout> SplitLayout::reshaped(const Shape& from, const Shape& to) const {
  if (from.elements() == 0 || from.elements() != to.elements()) return std::nullopt;
  SplitLayout pattern = *this;
  for (Run& run : pattern.runs) run.length *= elements_after(from, dim);

  std::optional<SplitLayout> best;
  std::pair<std::size_t, bool> best_cost;
  for (int candidate = 0; candidate < to.size(); ++candidate) {
    const std::int64_t step = elements_after(to, candidate);
    std::optional<SplitLayout> layout = with_period(pattern, to[candidate] * step);
    const auto is_cut = [&](const Run& run) { return run.length % step != 0; };
    if (!layout || std::ranges::any_of(layout->runs, is_cut)) continue;
    const std::pair cost{layout->runs.size(), layout->size() != pattern.size()};
    if (best && cost >= best_cost) continue;
    for (Run& run : layout->runs) run.length /= step;
    best = layout->along(candidate);
    best_cost = cost;
  }
  return best;
}

}  // namespace weft
