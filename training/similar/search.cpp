#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/losses/similarity.h>
#include <weft/training/similar.h>

#include <cmath>
#include <numeric>

#include "autograd/engine/tape.h"
#include "dist/collectives/long_timeout.h"
#include "tensor/fail.h"
#include "training/similar/search.h"

namespace weft::training {
namespace {

constexpr std::int64_t block_rows = 1024;

std::int64_t blocks_for(std::int64_t rows) { return (rows + block_rows - 1) / block_rows; }

/// The rows of a block, at unit length.
Tensor unit_block(const Tensor& rows, std::int64_t block) {
  const std::int64_t begin = block * block_rows;
  return losses::unit_rows(
      slice(rows, 0, begin, std::min(begin + block_rows, rows.shape()[0])).to(DType::f32));
}

/// A collective, so that every rank throws.
void check_embeddings(const char* op, const Tensor& rows, const dist::Group& group) {
  if (rows.ndim() != 2 || rows.shape()[1] == 0 || !is_floating(rows.dtype()))
    fail("{}: needs floating-point embeddings [n, width]; got {} {}", op, rows.dtype(),
         rows.shape());
  if (!std::isfinite(dist::all_reduce(sum(detach(rows)), group).item<double>()))
    fail("{}: the embeddings are not all finite", op);
}

/// All ranks' embeddings, of which each rank holds some whole blocks. The blocks do not depend on
/// the number of ranks, so neither does the rounding of any similarity.
class Blocks {
 public:
  Blocks(const char* op, const Tensor& own, const dist::Group& group)
      : group_(group), own_(detach(own)) {
    check_embeddings(op, own, group);
    const auto counts =
        dist::all_gather(tensor<std::int64_t>({own.shape()[0]}), group).to_vector<std::int64_t>();
    rows_ = std::reduce(counts.begin(), counts.end());
    if (group.size() == 1) return;
    const std::int64_t begin = std::reduce(counts.begin(), counts.begin() + group.rank());
    const auto rows_before = [&](int rank) {
      return std::clamp<std::int64_t>(first_of(rank) * block_rows - begin, 0, own.shape()[0]);
    };
    std::vector<std::int64_t> sent(group.size());
    for (int rank = 0; rank < group.size(); ++rank)
      sent[rank] = rows_before(rank + 1) - rows_before(rank);
    own_ = dist::all_to_all(own_, group, sent);
  }

  std::int64_t rows() const { return rows_; }
  std::int64_t count() const { return blocks_for(rows_); }
  /// This rank's blocks.
  std::int64_t begin() const { return first_of(group_.rank()); }
  std::int64_t end() const { return first_of(group_.rank() + 1); }

  Tensor own(std::int64_t block) const { return unit_block(own_, block - begin()); }

  /// A collective: any rank's block.
  Tensor fetch(std::int64_t block) const {
    int owner = 0;
    while (first_of(owner + 1) <= block) ++owner;
    const Shape shape{std::min(block_rows, rows_ - block * block_rows), own_.shape()[1]};
    return dist::broadcast(
        owner == group_.rank() ? own(block) : zeros(shape, {.device = own_.device()}), group_,
        owner);
  }

  /// Some of this rank's rows, by their numbers among all, at unit length.
  Tensor own_rows(const Tensor& numbers) const {
    const Tensor indices = (numbers - begin() * block_rows).to(own_.device());
    return losses::unit_rows(index_select(own_, 0, indices).to(DType::f32));
  }

 private:
  std::int64_t first_of(int rank) const { return count() * rank / group_.size(); }

  const dist::Group& group_;
  Tensor own_;
  std::int64_t rows_ = 0;
};

/// Calls `use(row, column, value)` for each value that reaches its row's `least`. Only rows that
/// have one leave the device.
void for_each_reaching(const Tensor& similarities, const std::vector<float>& least,
                       const auto& use) {
  const std::vector<float> largest = max(similarities, 1).to_vector<float>();
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < std::ssize(largest); ++row) {
    if (largest[row] >= least[row]) rows.push_back(row);
  }
  if (rows.empty()) return;
  const Tensor chosen = index_select(similarities, 0, tensor(rows).to(similarities.device()));
  const Array values = array_of(chosen).to(Device::cpu()).contiguous();
  const std::int64_t width = values.shape()[1];
  for (const float* value = values.data<float>(); const std::int64_t row : rows) {
    for (std::int64_t column = 0; column < width; ++column, ++value) {
      if (*value >= least[row]) use(row, column, *value);
    }
  }
}

bool is_nearer(const Match& a, const Match& b) {
  return a.similarity != b.similarity ? a.similarity > b.similarity : a.row < b.row;
}

/// For each of a block of unit queries, the nearest of this rank's rows, in no order.
std::vector<std::vector<Match>> nearest_own(const Tensor& queries, const Blocks& blocks,
                                            std::int64_t count) {
  std::vector<std::vector<Match>> heaps(queries.shape()[0]);  // the least similar is at the front
  std::vector<float> least(heaps.size(), -INFINITY);
  for (std::int64_t block = blocks.begin(); block < blocks.end(); ++block) {
    const auto admit = [&](std::int64_t query, std::int64_t column, float similarity) {
      std::vector<Match>& heap = heaps[query];
      if (std::ssize(heap) == count) {
        std::ranges::pop_heap(heap, is_nearer);
        heap.pop_back();
      }
      heap.push_back({block * block_rows + column, similarity});
      std::ranges::push_heap(heap, is_nearer);
      if (std::ssize(heap) == count)  // a later row must beat it
        least[query] = std::nextafter(static_cast<float>(heap.front().similarity), INFINITY);
    };
    for_each_reaching(linear(queries, blocks.own(block)), least, admit);
  }
  return heaps;
}

/// Disjoint sets (union-find), in which a set's root is its first row. They take no more memory
/// however many pairs are joined.
class Components {
 public:
  explicit Components(std::int64_t rows) : parents_(rows) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::int64_t root(std::int64_t row) {
    while (parents_[row] != row) row = parents_[row] = parents_[parents_[row]];
    return row;
  }

  void join(std::int64_t a, std::int64_t b) {
    if (parents_[a] == parents_[b]) return;
    a = root(a);
    b = root(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  /// A collective: joins what any rank has joined.
  void merge(const dist::Group& group) {
    for (int rank = 0; rank < group.size(); ++rank) {
      const auto theirs = dist::broadcast(tensor(parents_), group, rank).to_vector<std::int64_t>();
      for (std::int64_t row = 0; row < std::ssize(theirs); ++row) join(row, theirs[row]);
    }
  }

 private:
  std::vector<std::int64_t> parents_;
};

/// Each row's similarity to the root of its component, or 0 for a root.
std::vector<float> similarities_to_roots(const Blocks& blocks, Components& components,
                                         const dist::Group& group) {
  const std::int64_t begin = std::min(blocks.begin() * block_rows, blocks.rows());
  std::vector<float> own(std::min(blocks.end() * block_rows, blocks.rows()) - begin);
  std::vector<std::vector<std::int64_t>> by_roots_block(blocks.count());
  for (std::int64_t row = begin; row < begin + std::ssize(own); ++row) {
    const std::int64_t root = components.root(row);
    if (root != row) by_roots_block[root / block_rows].push_back(row);
  }
  for (std::int64_t block = 0; block < blocks.count(); ++block) {
    const Tensor candidates = blocks.fetch(block);
    if (by_roots_block[block].empty()) continue;
    for (const Tensor& numbers : split(tensor(by_roots_block[block]), block_rows)) {
      const std::vector<std::int64_t> rows = numbers.to_vector<std::int64_t>();
      std::vector<std::int64_t> roots = rows;
      for (std::int64_t& row : roots) row = components.root(row) % block_rows;
      const Tensor products = blocks.own_rows(numbers) *
                              index_select(candidates, 0, tensor(roots).to(candidates.device()));
      for (std::size_t i = 0; const float value : sum(products, 1).to_vector<float>())
        own[rows[i++] - begin] = value;
    }
  }
  return dist::all_gather(tensor(own), group).to_vector<float>();
}

}  // namespace

std::vector<std::vector<Match>> nearest_rows(const Tensor& queries, const Tensor& embeddings,
                                             std::int64_t count, const dist::Group& group) {
  constexpr const char* op = "nearest_rows";
  const dist::LongTimeout timeout(group);
  const MixedPrecision in_full(false);
  check_embeddings(op, queries, group);
  const Blocks blocks(op, embeddings, group);
  if (count < 1 || queries.shape()[1] != embeddings.shape()[1])
    fail("{}: needs a positive count and rows of one width; got {}, {} and {}", op, count,
         queries.shape(), embeddings.shape());

  std::vector<std::vector<Match>> nearest(queries.shape()[0]);
  for (std::int64_t block = 0; block < blocks_for(std::ssize(nearest)); ++block) {
    const Tensor unit = unit_block(detach(queries), block).to(embeddings.device());
    std::vector<double> own;  // query, row and similarity
    for (std::int64_t query = block * block_rows;
         const auto& heap : nearest_own(unit, blocks, count)) {
      for (const auto& [row, similarity] : heap)
        own.insert(own.end(), {static_cast<double>(query), static_cast<double>(row), similarity});
      ++query;
    }
    const auto all = dist::all_gather(tensor(own), group).to_vector<double>();
    for (std::size_t i = 0; i < all.size(); i += 3)
      nearest[std::llround(all[i])].push_back({std::llround(all[i + 1]), all[i + 2]});
    for (std::int64_t query = 0; query < unit.shape()[0]; ++query) {
      std::vector<Match>& matches = nearest[block * block_rows + query];
      std::ranges::sort(matches, is_nearer);
      matches.resize(std::min(count, std::ssize(matches)));
      matches.shrink_to_fit();
    }
  }
  return nearest;
}

std::vector<std::vector<Match>> duplicate_groups(const Tensor& embeddings, double threshold,
                                                 const dist::Group& group) {
  return duplicate_groups(embeddings, threshold, group, [](double /*fraction*/) {});
}

std::vector<std::vector<Match>> duplicate_groups(const Tensor& embeddings, double threshold,
                                                 const dist::Group& group,
                                                 const std::function<void(double)>& progress) {
  if (!(std::abs(threshold) <= 1))
    fail("duplicate_groups: the threshold is a cosine, from -1 to 1; got {}", threshold);
  const dist::LongTimeout timeout(group);
  const MixedPrecision in_full(false);
  const Blocks blocks("duplicate_groups", embeddings, group);
  const std::vector<float> least(block_rows, static_cast<float>(threshold - cosine_rounding));
  Components components(blocks.rows());
  for (std::int64_t other = 0; other < blocks.count(); ++other) {
    const Tensor columns = blocks.fetch(other);
    for (std::int64_t block = blocks.begin(); block < blocks.end(); ++block) {
      // A checkerboard takes each pair of blocks once, and gives every rank as many.
      if (((block + other) % 2 == 0) != (block <= other)) continue;
      for_each_reaching(linear(blocks.own(block), columns), least,
                        [&](std::int64_t row, std::int64_t column, float /*similarity*/) {
                          components.join(block * block_rows + row, other * block_rows + column);
                        });
    }
    progress(static_cast<double>(other + 1) / static_cast<double>(blocks.count()));
  }
  components.merge(group);

  const std::vector<float> similarities = similarities_to_roots(blocks, components, group);
  std::map<std::int64_t, std::vector<Match>> by_root;
  for (std::int64_t row = 0; row < blocks.rows(); ++row) {
    const std::int64_t root = components.root(row);
    if (root == row) continue;
    if (!by_root.contains(root)) by_root[root] = {{root, 1}};
    by_root[root].push_back({row, similarities[row]});
  }
  std::vector<std::vector<Match>> groups;
  groups.reserve(by_root.size());
  for (auto& [root, rows] : by_root) groups.push_back(std::move(rows));
  std::ranges::stable_sort(groups, std::greater(), std::ranges::size);
  return groups;
}

}  // namespace weft::training
