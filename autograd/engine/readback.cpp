#include <weft/autograd/readback.h>

#include "autograd/engine/tape.h"
#include "tensor/compute.h"

namespace weft {

Readback::Readback(const Tensor& x)
    : shape_(x.shape()), dtype_(x.dtype()), finish_(start_download(array_of(x))) {}

Tensor Readback::get() const {
  const Array value = Array::empty(shape_, dtype_, Device::cpu());
  finish_(value.data());
  return constant(value);
}

}  // namespace weft
