#include <weft/autograd/readback.h>

#include "autograd/engine/graph.h"
#include "tensor/compute.h"

namespace weft {

Readback::Readback(const Tensor& x)
    : shape_(x.shape()), dtype_(x.dtype()), finish_(start_download(array_of(x))) {
  Tracer::check_read("Readback", x);
}

Tensor Readback::get() const {
  const Array value = Array::empty(shape_, dtype_, Device::cpu());
  finish_(value.data());
  return constant(value);
}

}  // namespace weft
