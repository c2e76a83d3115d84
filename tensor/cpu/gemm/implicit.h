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
  struct Offsets {
    Index a;
    Index out;
  };

  std::array<Loop, 3> loops;  ///< over the rows, outermost first
  Index out = 0;              ///< the first row's offset in the output
  std::vector<Term> terms;    ///< of the first row

  static RowGroup of_matrix(Index rows, Index depth, Index a_step, Index out_step) {
    return {{Loop{}, Loop{}, Loop{rows, a_step, out_step}}, 0, {{0, 0, depth}}};
  }
  Index size() const { return loops[0].size * loops[1].size * loops[2].size; }
  /// Those of the rows from `first` on.
  void get_offsets(Index first, std::span<Offsets> offsets) const;
  /// The parts of the terms that meet the rows of B from `begin` to `end`.
  std::vector<Term> terms_within(Index begin, Index end) const;
};

/// A batch norm with fixed statistics, applied to each piece of the output while it is in the
/// cache.
class Epilogue {
 public:
  Epilogue(const Normalization& norm, const Array& output);
  /// `piece` starts at that channel of a pixel.
  void apply(float* piece, Index channel, Index count) const;
  void prefetch(const float* piece, Index count, Prefetches& prefetches) const {
    if (residual_ != nullptr) prefetches.add(residual_ + (piece - output_), count);
  }

 private:
  std::vector<float> centres_;
  std::vector<float> scales_;
  std::vector<float> shifts_;
  const float* output_;
  const float* residual_;
  bool relu_;
};

/// out = A · b + bias. The bias and the epilogue may be null.
void multiply(const float* a, std::span<const RowGroup> rows, const Panels& b, const float* bias,
              const Epilogue* epilogue, float* out);

/// Its adjoint: the contiguous `b` = Aᵀ · out.
void multiply_transposed(const float* a, std::span<const RowGroup> rows, const float* out,
                         const Matrix<float>& b);

/// Takes 3 × 3 convolutions. Returns false where it would be slower.
bool convolve_by_winograd(const Convolution& convolution, Convolution::Part unknown,
                          const Epilogue* epilogue);

}  // namespace weft::cpu::gemm
