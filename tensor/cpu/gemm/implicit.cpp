// out = A · B. B is packed, and a block of it stays in the L2 cache while the rows of A pass by.
#include "tensor/cpu/gemm/implicit.h"

#include <unistd.h>

#include "tensor/kernels/formulas.h"

namespace weft::cpu::gemm {
namespace {

/// The numbers in a block of B. It does not change the order of any sum.
Index block_size() {
  static const Index size =
      std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 1280 << 10) / 8;
  return size;
}

/// The tiles of all groups, numbered in order.
class Tiles {
 public:
  explicit Tiles(std::span<const RowGroup> groups) : groups_(groups) {
    for (const RowGroup& group : groups) {
      Index cost = 16;  // of storing a tile
      for (const Term& term : group.terms) cost += term.depth;
      starts_.push_back(starts_.back() + divide_up(group.size(), tile_rows));
      costs_.push_back(costs_.back() + cost * divide_up(group.size(), tile_rows));
    }
  }

  Index count() const { return starts_.back(); }
  /// The multiplications for each column.
  Index cost() const { return costs_.back() * tile_rows; }

  /// Where part `part` of `parts` begins, so that all have about the same cost.
  Index boundary(Index part, Index parts) const {
    if (part == parts) return count();
    const Index cost = costs_.back() * part / parts;
    const auto i = std::ranges::upper_bound(costs_, cost) - costs_.begin() - 1;
    return starts_[i] +
           (cost - costs_[i]) / ((costs_[i + 1] - costs_[i]) / (starts_[i + 1] - starts_[i]));
  }

  /// Calls `body(group, its first row, its end)` for the tiles from `begin` to `end`.
  void for_each_group(Index begin, Index end, const auto& body) const {
    for (auto i = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1; starts_[i] < end;
         ++i) {
      body(groups_[i], std::max<Index>(begin - starts_[i], 0) * tile_rows,
           std::min((end - starts_[i]) * tile_rows, groups_[i].size()));
    }
  }

 private:
  std::span<const RowGroup> groups_;
  std::vector<Index> starts_{0};
  std::vector<Index> costs_{0};
};

/// The product with one block of B.
struct Block {
  Elements a;
  const Panels& b;
  const float* bias;
  const Epilogue* epilogue;  // null, unless this block ends the sums
  Elements out;
  bool add;
  Index left;
  Index columns;
  Index top;
  Index bottom;

  void place(Tile& tile, RowCursor& cursor, Index rows_left) const {
    tile.rows = std::min(tile_rows, rows_left);
    RowCursor::Offsets offsets{};
    for (Index i = 0; i < tile_rows; ++i) {
      if (i < tile.rows) offsets = cursor.next();
      tile.a[i] = (a + offsets.a).as<float>();
      tile.out[i] = (out + offsets.out + left).data;
    }
  }

  /// Of a convolution's taps, earlier pixels have read all but those of the last rows.
  static std::vector<Term> unread(std::vector<Term> terms, const RowGroup& group) {
    Index end = 0;
    for (const Term& term : terms) end = std::max(end, term.a + term.depth);
    const Index line = group.loops[1].size > 1 ? group.loops[1].a_step : end;
    std::erase_if(terms, [&](const Term& term) {
      return term.depth < 32 || term.a + term.depth <= end - line;
    });
    return terms;
  }

  std::vector<Term> in_words(std::vector<Term> terms) const {
    for (Term& term : terms) term = {a.words(term.a), a.words(term.b), a.words(term.depth)};
    return terms;
  }

  void multiply(const RowGroup& group, Index begin, Index end) const {
    const std::vector<Term> within = group.terms_within(top * 4 / a.size, bottom * 4 / a.size);
    if (within.empty() && add && epilogue == nullptr) return;
    const std::vector<Term> terms = in_words(within);
    const std::vector<Term> fetched = in_words(unread(within, group));
    Prefetches prefetches;
    RowCursor cursor(group, begin);
    std::array<Tile, 2> tiles;
    tiles.fill({{},
                1,
                b.at(0, left),
                {},
                0,
                columns,
                add,
                bias != nullptr ? bias + left : nullptr,
                a.is_bf16(),
                out.is_bf16()});
    place(tiles[0], cursor, end - begin);
    for (Index row = begin, turn = 0; row < end; row += tile_rows, turn = 1 - turn) {
      const Tile& tile = tiles[turn];
      Tile& next = tiles[1 - turn];
      prefetches.clear();
      place(next, cursor, group.size() - row - tile_rows);
      for (Index i = 0; i < next.rows; ++i) {
        for (const Term& term : fetched) prefetches.add(next.a[i] + term.a, term.depth);
        prefetches.add(next.out[i], out.words(columns));
        if (epilogue != nullptr) epilogue->prefetch(next.out[i], columns, prefetches);
      }
      tile.compute(terms, b.step(), prefetches);
      for (Index i = 0; i < tile.rows && epilogue != nullptr; ++i)
        epilogue->apply(tile.out[i], left, columns);
    }
  }
};

}  // namespace

RowCursor::RowCursor(const RowGroup& group, Index row)
    : loops_(group.loops), offsets_{0, group.out} {
  for (int i = 2; i >= 0; row /= loops_[i--].size) {
    at_[i] = row % loops_[i].size;
    offsets_ = {offsets_.a + at_[i] * loops_[i].a_step, offsets_.out + at_[i] * loops_[i].out_step};
  }
}

std::vector<Term> RowGroup::terms_within(Index begin, Index end) const {
  std::vector<Term> parts;
  for (const Term& term : terms) {
    const Index first = std::max(term.b, begin);
    const Index last = std::min(term.b + term.depth, end);
    if (first < last) parts.push_back({term.a + first - term.b, first, last - first});
  }
  return parts;
}

Epilogue::Epilogue(const Normalization& norm, const Array& output)
    : output_(Elements::of(output)), residual_(norm.residual.data()), relu_(norm.relu) {
  const auto channels = norm.channels<float>();
  for (Index c = 0; c < channels.count; ++c) {
    const auto [centre, scale, shift] = channels.normalizer(c);
    centres_.push_back(centre);
    scales_.push_back(scale);
    shifts_.push_back(shift);
  }
  for (auto* field : {&centres_, &scales_, &shifts_}) field->resize(channels.count + lanes);
}

void Epilogue::apply(void* piece, Index channel, Index count) const {
  const float* centre = &centres_[channel];
  const float* scale = &scales_[channel];
  const float* shift = &shifts_[channel];
  const bool relu = relu_;
  if constexpr (has_pairs) {
    if (output_.is_bf16()) {
      auto* x = static_cast<BFloat16*>(piece);
      const auto* residual = static_cast<const BFloat16*>(residual_of(piece));
      for (Index i = 0; i < count; i += lanes) {
        const auto at = [i](const float* field) {
          return *reinterpret_cast<const Vector*>(field + i);
        };
        Vector y = (load_widened(x + i, count - i) - at(centre)) * at(scale) + at(shift);
        if (residual != nullptr) y += load_widened(residual + i, count - i);
        store_narrowed(relu ? (y <= 0 ? Vector{} : y) : y, x + i, count - i);
      }
      return;
    }
  }
  auto* x = static_cast<float*>(piece);
  const auto* residual = static_cast<const float*>(residual_of(piece));
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    float y = formulas::Normalizer<float>{centre[i], scale[i], shift[i]}(x[i]);
    if (residual != nullptr) y += residual[i];
    x[i] = relu ? formulas::positive_part(y) : y;
  }
}

void multiply(Elements a, std::span<const RowGroup> rows, const Panels& b, const Output& out) {
  const Tiles tiles(rows);
  const Index work = tiles.cost() * b.columns / multiplications_per_element;
  const Index workers = threads_for(work);
  const Index depth = out.data.is_bf16() ? b.depth : even_part(b.depth, block_depth, 16);
  const Index panels = divide_up(b.columns, tile_columns);
  const Index panels_per_block =
      std::clamp<Index>(block_size() / (depth * tile_columns), 1, 512 / tile_columns);

  // If B has one block in depth, that stays in the cache from one task to the next, and small tasks
  // balance the load. Otherwise each task reads its columns of B anew, and so should have many
  // rows.
  const Index tiles_per_task = depth >= b.depth ? 32 : 160;
  Index row_parts = divide_up(tiles.count(), tiles_per_task);
  Index column_parts = divide_up(panels, panels_per_block);
  while (row_parts * column_parts % workers != 0 && row_parts * column_parts < 8 * workers) {
    const bool has_panels = panels % (column_parts + 1) == 0 || panels > 8 * column_parts;
    ++(has_panels && b.columns / column_parts > tiles.count() * tile_rows / row_parts / 4
           ? column_parts
           : row_parts);
  }

  parallel_tasks(row_parts * column_parts, work, [&](Index task) {
    const Index left = panels * (task / row_parts) / column_parts * tile_columns;
    const Index right =
        std::min(panels * (task / row_parts + 1) / column_parts * tile_columns, b.columns);
    const Index begin = tiles.boundary(task % row_parts, row_parts);
    const Index end = tiles.boundary(task % row_parts + 1, row_parts);
    for (Index top = 0; top < b.depth && begin < end; top += depth) {
      const bool is_last = top + depth >= b.depth;
      const Block block{a,        b,
                        out.bias, is_last ? out.epilogue : nullptr,
                        out.data, out.add || top > 0,
                        left,     right - left,
                        top,      top + depth};
      tiles.for_each_group(begin, end, [&](auto&&... range) { block.multiply(range...); });
    }
  });
}

}  // namespace weft::cpu::gemm
