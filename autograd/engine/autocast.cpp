#include "autograd/engine/autocast.h"

#include <algorithm>
#include <utility>

#include "autograd/engine/tape.h"
#include "tensor/kernels/bfloat16.h"

namespace weft {
namespace {

thread_local bool mixing = false;

Operand converted(const Operand& x, DType from, DType to) {
  return x.defined() && x.dtype() == from ? Operand(x.to(to, x.where()), x.where()) : x;
}

}  // namespace

MixedPrecision::MixedPrecision(bool on) : was_on_(std::exchange(mixing, on)) {}
MixedPrecision::~MixedPrecision() { mixing = was_on_; }
bool MixedPrecision::is_on() { return mixing; }

Operand autocast_bf16(const Operand& x) {
  return mixing ? converted(x, DType::f32, DType::bf16) : x;
}

bool must_lower(std::initializer_list<const Tensor*> all) {
  return mixing && std::any_of(all.begin(), all.end(), [](const Tensor* x) {
           return x->defined() && x->dtype() == DType::f32;
         });
}

Operand autocast_f32(const Operand& x) { return mixing ? widened(x) : x; }

Operand widened(const Operand& x) { return converted(x, DType::bf16, DType::f32); }

bool must_raise(const Tensor& a, const Tensor& b) {
  const Array& left = array_of(a);
  const Array& right = array_of(b);
  return left.dtype() != right.dtype() && computed(left.dtype()) == computed(right.dtype()) &&
         !left.is_number() && !right.is_number() && mixing;
}

std::vector<Tensor> autocast_f32(std::vector<Tensor> all, Source where) {
  for (Tensor& x : all) x = autocast_f32({x, where});
  return all;
}

bool must_raise(const std::vector<Tensor>& all) {
  return std::any_of(all.begin(), all.end(),
                     [&](const Tensor& x) { return must_raise(all.front(), x); });
}

}  // namespace weft
