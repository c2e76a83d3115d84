// What the losses on embeddings share.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include "autograd/distributed/global.h"
#include "autograd/engine/autocast.h"
#include "dist/collectives/counted.h"
#include "tensor/fail.h"

namespace weft::losses {

/// Checks for floating-point views [batch, features] of one shape, and returns them with bf16 as
/// f32. A loss then turns `MixedPrecision` off, so that its matmuls keep that precision.
std::vector<Operand> checked_views(const char* op, const std::vector<Tensor>& views, Source where);
std::pair<Operand, Operand> checked_pair(const char* op, const Operand& a, const Tensor& b);

/// `checked_views` for a loss that couples the samples, as this rank's rows and the ranks that hold
/// the rest. So a loss is written once, with collectives, and costs the same on global tensors.
class OwnViews {
 public:
  OwnViews(const char* op, const std::vector<Tensor>& given, dist::Group group, Source where);

  std::pair<Operand, Operand> pair() const { return {views[0], views[1]}; }
  /// Another input, of which every rank needs all.
  Tensor whole(const Tensor& x) const;
  /// `result`, which is right only if `summary` covers all the rows of the pass.
  Tensor of_all_rows(const Tensor& result, const Tensor& summary) const;
  Tensor of_all_rows(const Tensor& loss) const { return of_all_rows(loss, loss); }
  /// A result with a row for each of this rank's. It is global if the views were.
  Tensor as_given(const Tensor& rows) const { return layout_ ? make_global(rows, *layout_) : rows; }

  std::vector<Operand> views;
  dist::Group ranks;

 private:
  const char* op_;
  Source where_;
  std::optional<SplitLayout> layout_;
  std::optional<SharedScope> scope_;
};

void check_positive(const char* op, const char* name, double value);

/// Σᵢⱼ (aᵀb)ᵢⱼ² over the `batch` rows of all ranks.
Tensor squared_products(const Operand& a, const Operand& b, std::int64_t batch,
                        const dist::Group& group);

}  // namespace weft::losses
