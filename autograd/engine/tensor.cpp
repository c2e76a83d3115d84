#include <weft/autograd/tensor.h>

#include "autograd/engine/graph.h"
#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "tensor/fail.h"

namespace weft {

TensorImpl& TensorImpl::of(const Tensor& x) {
  if (!x.impl_) fail("a tensor is undefined: it was default-constructed or moved from");
  if (x.impl_->is_variable) Recomputation::note_variable(x.impl_);
  return *x.impl_;
}

Tensor TensorImpl::make(Array value, std::shared_ptr<Record> record, bool is_variable) {
  Tensor x;
  x.impl_ = std::make_shared<TensorImpl>(
      TensorImpl{std::move(value), std::move(record), is_variable, nullptr});
  x.impl_->made_in = Recomputation::running_number();
  if (is_variable && x.impl_->record->variable->tensor.expired())
    x.impl_->record->variable->tensor = x.impl_;
  return x;
}

const Shape& Tensor::shape() const& { return TensorImpl::of(*this).value.shape(); }
std::int64_t Tensor::size() const { return TensorImpl::of(*this).value.size(); }
DType Tensor::dtype() const { return TensorImpl::of(*this).value.dtype(); }
Device Tensor::device() const { return TensorImpl::of(*this).value.device(); }

bool Tensor::is_variable() const { return impl_ && impl_->is_variable; }

bool Tensor::is_tracked() const {
  if (!impl_ || !TensorImpl::of(*this).record) return false;
  return !impl_->record->variable || impl_->record->variable->trainable;
}

void Tensor::check_single() const {
  if (size() != 1) fail("item: needs exactly one element, got shape {}", shape());
}

void Tensor::check_size(std::size_t count) const {
  if (std::cmp_not_equal(count, size()))
    fail("copy_to: shape {} needs {} elements, got {}", shape(), size(), count);
}

void Tensor::read(DType dtype, void* values) const {
  Tracer::check_read("item(), to_vector() or printing", *this);
  context().recorded_reads += is_recorded(*this) ? 1 : 0;
  array_of(*this).to(dtype).to_host(values);
}

}  // namespace weft
