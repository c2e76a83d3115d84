// B = Aᵀ · out, as for a weight's gradient. The sum runs over the rows, which may be many, so both
// operands are packed a block of rows at a time, and the next block is prefetched meanwhile.
#include <cstring>
#include <memory>
#include <numeric>

#include "tensor/cpu/gemm/implicit.h"

namespace weft::cpu::gemm {
namespace {

constexpr Index most_rows = 128;              // in a block, or pairs of rows in bf16
constexpr Index most_columns = 384;           // of a task's part of B
constexpr Index strip_width = 8 * tile_rows;  // the columns of A that are packed at a time

struct Buffers {
  alignas(64) std::array<float, most_rows * most_columns> panels;
  alignas(64) std::array<float, most_rows * strip_width> strip;
};

/// Some rows of one group.
struct RowBlock {
  std::vector<RowCursor::Offsets> rows;
  std::vector<Term> chunks;  ///< the group's terms, in pieces as wide as the strip
};

/// One task: a part of B, summed over some of the rows.
class PartialSum {
 public:
  PartialSum(Elements a, Elements out, const Matrix<float>& b, Index top, Index bottom)
      : a_(a), out_(out), b_(b), top_(top), bottom_(bottom) {}

  /// Over part `part` of `parts` of each group's rows.
  void compute(std::span<const RowGroup> groups, Index part, Index parts) {
    const bool covers_b =
        groups.size() == 1 && groups[0].terms.size() == 1 && groups[0].terms[0].depth == b_.rows;
    for (Index row = top_; row < bottom_ && !covers_b; ++row)
      std::fill_n(b_.at(row, 0), b_.columns, 0.0F);
    adds_ = !covers_b;
    for (const RowGroup& group : groups) {
      const Index begin = group.size() * part / parts;
      const Index end = group.size() * (part + 1) / parts;
      const std::vector<Term> chunks = chunks_of(group);
      if (begin == end || chunks.empty()) continue;
      const Index height = even_part(end - begin, most_rows * 4 / a_.size, 4 / a_.size);
      RowCursor cursor(group, begin);
      for (Index row = begin; row < end; row += height) {
        next_.chunks = chunks;
        next_.rows.resize(std::min(height, end - row));
        for (RowCursor::Offsets& offsets : next_.rows) offsets = cursor.next();
        advance();
      }
    }
    next_ = {};
    advance();
  }

 private:
  std::vector<Term> chunks_of(const RowGroup& group) const {
    std::vector<Term> chunks;
    for (const Term& term : group.terms_within(top_, bottom_)) {
      for (Index at = 0; at < term.depth; at += strip_width)
        chunks.push_back({term.a + at, term.b + at, std::min(strip_width, term.depth - at)});
    }
    return chunks;
  }

  /// Adds the current block, and makes the next one current.
  void advance() {
    if (!block_.rows.empty()) add_block();
    std::swap(block_, next_);
  }

  void pack_strip(const Term& chunk, float* to) const {
    // Two copies of a fixed size cover any width up to twice that, and need no call.
    const auto copy_rows = [&](auto size) {
      for (const RowCursor::Offsets& row : block_.rows) {
        const float* from = a_.as<float>() + row.a + chunk.a;
        std::memcpy(to, from, size * sizeof(float));
        if constexpr (size < strip_width)
          std::memcpy(to + chunk.depth - size, from + chunk.depth - size, size * sizeof(float));
        to += strip_width;
      }
    };
    [&]<Index... Size>(std::integer_sequence<Index, Size...>) {
      std::ignore =
          ((chunk.depth >= Size && (copy_rows(std::integral_constant<Index, Size>()), true)) ||
           ...);
    }(std::integer_sequence<Index, strip_width, 32, 16, 8, 4, 2, 1>());
  }

  void pack_panels(const Panels& panels) const {
    const Index columns = b_.columns;
    const Index step = panels.step();
    for (Index k = 0; k < panels.depth; ++k) {
      const float* from = out_.as<float>() + block_.rows[k].out;
      float* to = panels.at(k, 0);
      Index j = 0;
      for (; j + tile_columns <= columns; j += tile_columns, to += step)
        std::memcpy(to, from + j, tile_columns * sizeof(float));
      for (; j + lanes <= columns; j += lanes, to += lanes)
        *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from + j);
      for (Index i = 0; i < lanes && j < columns; ++i) to[i] = j + i < columns ? from[j + i] : 0;
    }
  }

  /// The packing of bf16: `count` columns of each pair of rows, which start at `offset` in `x`.
  void pack_pairs(Elements x, Index RowCursor::Offsets::*offset, Index count, float* to,
                  Index row_step, Index panel_step) const {
    if constexpr (has_pairs) {
      const Index rows = std::ssize(block_.rows);
      for (Index k = 0; k < rows; k += 2, to += row_step) {
        const auto row = [&](Index i, Index column) {
          return i < rows ? x.as<BFloat16>() + block_.rows[i].*offset + column : nullptr;
        };
        for (Index j = 0; j < count; j += tile_columns) {
          interleave(row(k, j), row(k + 1, j), std::min(tile_columns, count - j),
                     to + j / tile_columns * panel_step);
        }
      }
    }
  }

  /// Part `part` of `parts` of a block's rows.
  static std::span<const RowCursor::Offsets> share(const RowBlock& block, Index part, Index parts) {
    const Index size = std::ssize(block.rows);
    return {block.rows.begin() + size * part / parts,
            block.rows.begin() + size * (part + 1) / parts};
  }

  void add_block() {
    thread_local const std::unique_ptr<Buffers> buffers(new Buffers);
    const bool in_pairs = a_.is_bf16();
    const Panels panels{buffers->panels.data(), divide_up(std::ssize(block_.rows), 4 / a_.size),
                        b_.columns};
    const Term term{0, 0, panels.depth};
    in_pairs ? pack_pairs(out_, &RowCursor::Offsets::out, b_.columns, panels.data, tile_columns,
                          panels.step())
             : pack_panels(panels);
    const Index chunks = std::ssize(block_.chunks);
    for (Index i = 0; i < chunks; ++i) {
      const Term& chunk = block_.chunks[i];
      in_pairs ? pack_pairs(a_ + chunk.a, &RowCursor::Offsets::a, chunk.depth,
                            buffers->strip.data(), strip_width, 0)
               : pack_strip(chunk, buffers->strip.data());
      const RowBlock& coming = i + 1 < chunks ? block_ : next_;
      const Index tiles = divide_up(chunk.depth, tile_rows);
      for (Index t = 0; t < tiles; ++t) {
        const Index top = chunk.b + t * tile_rows;
        prefetches_.clear();
        for (const RowCursor::Offsets& row : share(coming, t, tiles)) {
          const Term& ahead = coming.chunks[(i + 1) % chunks];
          if (ahead.depth >= 16)
            prefetches_.add((a_ + row.a + ahead.a).data, a_.words(ahead.depth));
        }
        for (const RowCursor::Offsets& row : share(next_, i * tiles + t, chunks * tiles))
          prefetches_.add((out_ + row.out).data, out_.words(b_.columns));
        for (Index row = top + tile_rows; row < std::min(top + 2 * tile_rows, bottom_); ++row)
          prefetches_.add(b_.at(row, 0), b_.columns);
        const Matrix<float> strip{&buffers->strip[t * tile_rows], tile_rows, panels.depth, 1,
                                  strip_width};
        Tile::at(strip, panels.data, b_.row_range(top, chunk.b + chunk.depth), 0, adds_, in_pairs)
            .compute({&term, 1}, panels.step(), prefetches_);
      }
    }
    adds_ = true;
  }

  Elements a_;
  Elements out_;
  Matrix<float> b_;  // the task's columns, of which it computes the rows from `top_` to `bottom_`
  Index top_;
  Index bottom_;
  bool adds_ = false;
  RowBlock block_;
  RowBlock next_;
  Prefetches prefetches_;
};

}  // namespace

void multiply_transposed(Elements a, std::span<const RowGroup> rows, Elements out,
                         const Matrix<float>& b) {
  Index count = 0;
  for (const RowGroup& group : rows) count += group.size();
  const Index size = b.rows * b.columns;
  const Index work = count * size / multiplications_per_element;
  const Index workers = threads_for(work);

  // Threads take parts of B. If there are too few of those, they take parts of the sum too.
  const Index panels = divide_up(b.columns, tile_columns);
  const Index column_parts = divide_up(panels, most_columns / tile_columns);
  // Each group of rows passes over a task's part again, so with several it should fit in the cache.
  Index row_parts =
      divide_up(b.rows, rows.size() > 1 ? (96 << 10) * column_parts / b.columns : 1024);
  const auto is_balanced = [&](Index tasks) {
    return tasks % workers == 0 || tasks >= 8 * workers;
  };
  const Index sum_parts =
      is_balanced(row_parts * column_parts)
          ? 1
          : std::clamp<Index>(count / 512, 1,
                              workers / std::gcd(row_parts * column_parts, workers));
  while (!is_balanced(sum_parts * row_parts * column_parts)) ++row_parts;

  const Array partials = sum_parts > 1 ? scratch({sum_parts - 1, size}) : Array();
  const Index height = divide_up(b.rows, row_parts * tile_rows) * tile_rows;
  parallel_tasks(sum_parts * row_parts * column_parts, work, [&](Index task) {
    const Index part = task / (row_parts * column_parts);
    const Index top = task / column_parts % row_parts * height;
    const Index left = panels * (task % column_parts) / column_parts * tile_columns;
    const Index right =
        std::min(panels * (task % column_parts + 1) / column_parts * tile_columns, b.columns);
    const Matrix<float> sum =
        part == 0 ? b
                  : Matrix<float>::row_major(partials.data<float>() + (part - 1) * size, b.rows,
                                             b.columns);
    PartialSum(a, out + left, sum.column_range(left, right), top, std::min(top + height, b.rows))
        .compute(rows, part, sum_parts);
  });
  if (sum_parts == 1) return;
  parallel_ranges(size, sum_parts, [&](Index begin, Index end) {
    for (Index part = 1; part < sum_parts; ++part) {
      const float* partial = partials.data<float>() + (part - 1) * size;
      for (Index i = begin; i < end; ++i) b.data[i] += partial[i];
    }
  });
}

}  // namespace weft::cpu::gemm
