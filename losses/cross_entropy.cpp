#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/losses/cross_entropy.h>

#include "autograd/ops/rules.h"

namespace weft::losses {

Tensor cross_entropy(const Operand& logits, const Tensor& labels, const dist::Group& group) {
  if (logits.ndim() != 2 || labels.shape() != Shape{logits.shape()[0]}) {
    fail("cross_entropy: needs logits [batch, classes] and labels [batch], got {} and {}",
         logits.shape(), labels.shape());
  }
  check_floating("cross_entropy", array_of(logits));
  const Tensor picked =
      gather_as("cross_entropy", log_softmax(logits, 1), 1, reshape(labels, {labels.size(), 1}));
  return -dist::batch_mean({flatten(picked), logits.where()}, group);
}

}  // namespace weft::losses
