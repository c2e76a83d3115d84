#include "losses/embeddings.h"

#include <cmath>

#include "autograd/distributed/invariants.h"
#include "dist/group_impl.h"
#include "tensor/compute.h"

namespace weft::losses {
namespace {

// x·xᵀ, whose gradient takes one matmul for both factors.
// Rule of gram: dx = (g + gᵀ) · x
struct Gram {
  Traits traits() const { return {"gram", Save::inputs}; }
  Tensor backward(const Pullback& p) const {
    return matmul(p.gradient() + transpose(p.gradient(), 0, 1), p.input(0));
  }
  Tensor twin(Inputs in) const { return linear(in[0], in[0]); }
};

/// This rank's rows of the global batch's x·xᵀ.
Tensor gram(const Operand& x, const dist::Group& group) {
  return group.size() > 1 ? linear(x, dist::all_gather_placed("all_gather", x, group).all)
                          : apply(Gram{}, x);
}

}  // namespace

std::vector<Operand> checked_views(const char* op, const std::vector<Tensor>& views, Source where) {
  if (views.empty()) fail("{}: needs at least one view", op);
  std::vector<Operand> wide;
  wide.reserve(views.size());
  for (const Tensor& view : views) {
    if (view.ndim() != 2 || view.shape() != views[0].shape()) {
      fail("{}: needs views of one shape [batch, features], got {} and {}", op, views[0].shape(),
           view.shape());
    }
    wide.push_back(widened({view, where}));
    check_floating(op, meta_of(view));
    check_alike(op, meta_of(wide.front()), meta_of(wide.back()));
  }
  return wide;
}

std::pair<Operand, Operand> checked_pair(const char* op, const Operand& a, const Tensor& b) {
  const std::vector<Operand> views = checked_views(op, {a, b}, a.where());
  return {views[0], views[1]};
}

OwnViews::OwnViews(const char* op, const std::vector<Tensor>& given, dist::Group group,
                   Source where)
    : views(checked_views(op, given, where)), ranks(std::move(group)), op_(op), where_(where) {
  dist::check_whole_batch(op);
  const Tensor* lead = leading_input(op, given, where);
  if (lead == nullptr) return;
  dist::group_left_for(op, {*lead, where}, ranks);
  layout_ = layout_of(*lead);
  if (layout_->dim != 0) layout_ = SplitLayout::even(layout_->group, 0, lead->shape()[0]);
  ranks = dist::GroupImpl::group(layout_->group);
  scope_.emplace(layout_->group);
  for (Operand& view : views) view = {to_layout(view, *layout_), where};
}

Tensor OwnViews::whole(const Tensor& x) const {
  return layout_ ? whole_of({x, where_}, layout_->group) : gathered({x, where_});
}

Tensor OwnViews::of_all_rows(const Tensor& result, const Tensor& summary) const {
  return of_whole_batch(result, op_, where_, [&] { return summary; });
}

void check_positive(const char* op, const char* name, double value) {
  if (!(value > 0) || std::isinf(value))
    fail("{}: {} must be positive and finite, got {}", op, name, value);
}

// ‖aᵀb‖² = Σ (a·aᵀ) ∘ (b·bᵀ). The left has features² products and the right batch², so this takes
// the smaller. On the right a rank computes only its own rows.
Tensor squared_products(const Operand& a, const Operand& b, std::int64_t batch,
                        const dist::Group& group) {
  const Source where = a.where();
  if (a.shape()[1] <= batch)
    return sum(square(dist::all_reduce({matmul(transpose(a, 0, 1), b), where}, group)));
  const Tensor first = gram(a, group);
  const Tensor terms =
      &TensorImpl::of(a) == &TensorImpl::of(b) ? square(first) : first * gram(b, group);
  return dist::all_reduce({sum(terms), where}, group);
}

}  // namespace weft::losses
