#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

/// The mean of -log softmax(logits)[label] over the global batch, for `logits` [batch, classes] and
/// i64 `labels` [batch]. Across ranks, pass the group: a mean of the ranks' own means is wrong when
/// their shares differ.
Tensor cross_entropy(const Operand& logits, const Tensor& labels, const dist::Group& group = {});

}  // namespace weft::losses
