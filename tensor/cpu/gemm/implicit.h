// Implicit GEMM: a matrix A whose rows are gathered from memory where they lie. A matmul's rows are
// evenly spaced, and a convolution's are the pixels under the kernel.
#pragma once

#include <vector>

#include "tensor/cpu/gemm/microkernel.h"

namespace weft::cpu::gemm {

/// Rows of A that have the same terms, and are zero elsewhere. Each goes with a row of the output.
struct RowGroup {
  struct Loop {
    Index size = 1;
    Index a_step = 0;
    Index out_step = 0;
  };

  std::array<Loop, 3> loops;  ///< over the rows, outermost first
  Index out = 0;              ///< the first row's offset in the output
  std::vector<Term> terms;    ///< of the first row

  static RowGroup of_matrix(Index rows, Index depth, Index a_step, Index out_step) {
    return {{Loop{}, Loop{}, Loop{rows, a_step, out_step}}, 0, {{0, 0, depth}}};
  }
  Index size() const { return loops[0].size * loops[1].size * loops[2].size; }
  /// The parts of the terms that meet the rows of B from `begin` to `end`.
  std::vector<Term> terms_within(Index begin, Index end) const;
};

/// Walks through a group's rows.
class RowCursor {
 public:
  struct Offsets {
    Index a;
    Index out;
  };

  RowCursor(const RowGroup& group, Index row);

  /// Those of the present row, and then moves on.
  Offsets next() {
    const Offsets present = offsets_;
    for (int i = 2; i >= 0; --i) {
      const RowGroup::Loop& loop = loops_[i];
      const Index move = at_[i] + 1 < loop.size ? 1 : -at_[i];
      at_[i] += move;
      offsets_ = {offsets_.a + move * loop.a_step, offsets_.out + move * loop.out_step};
      if (move == 1) break;
    }
    return present;
  }

 private:
  std::array<RowGroup::Loop, 3> loops_;
  std::array<Index, 3> at_;
  Offsets offsets_;
};

/// A batch norm with fixed statistics, applied to each piece of the output while it is in the
/// cache.
class Epilogue {
 public:
  Epilogue(const Normalization& norm, const Array& output);
  /// `piece` starts at that channel of a pixel.
  void apply(void* piece, Index channel, Index count) const;
  void prefetch(const void* piece, Index count, Prefetches& prefetches) const {
    if (residual_ != nullptr) prefetches.add(residual_of(piece), output_.words(count));
  }

 private:
  const void* residual_of(const void* piece) const {
    return residual_ == nullptr ? nullptr
                                : residual_ + (static_cast<const std::byte*>(piece) - output_.data);
  }

  std::vector<float> centres_;
  std::vector<float> scales_;
  std::vector<float> shifts_;
  Elements output_;
  const std::byte* residual_;
  bool relu_;
};

/// The layouts in which inference keeps a weight; see `Array::packed`.
enum Packing : std::uint8_t { as_panels, as_rounded_panels, as_pairs, as_winograd };

/// A deeper product is added to its output a block at a time.
constexpr Index block_depth = 512;
/// An output in bf16 cannot hold partial sums, so it has one block, of at most this many words.
constexpr Index most_narrowed_depth = 4096;

struct Output {
  Elements data;
  const float* bias = nullptr;  ///< for each column
  const Epilogue* epilogue = nullptr;
  bool add = false;  ///< to what `data` holds, in place of a bias
};

/// out = A · b. If A is in bf16, its terms pair up, and `b` holds pairs.
void multiply(Elements a, std::span<const RowGroup> rows, const Panels& b, const Output& out);

/// Its adjoint: the contiguous `b` = Aᵀ · out. A and `out` have one dtype.
void multiply_transposed(Elements a, std::span<const RowGroup> rows, Elements out,
                         const Matrix<float>& b);

/// Whether Winograd's algorithm takes it, and is faster.
bool suits_winograd(const Convolution& convolution);
void convolve_by_winograd(const Convolution& convolution, Convolution::Part unknown,
                          const Epilogue* epilogue);

}  // namespace weft::cpu::gemm
