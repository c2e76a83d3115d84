// Collectives that are records of the tape.
//
// The objective is the mean over ranks of each rank's loss. A collective's rule is its exact
// adjoint, so a bare variable receives the gradient of the sum of the ranks' losses; `replicate`
// supplies the division by the number of ranks.
#pragma once

#include <weft/dist/group.h>

namespace weft::dist {

/// The sum of every rank's `x`.
Tensor all_reduce(const Operand& x, const Group& group);

/// Every rank's rows, joined along dimension 0 in the order of the ranks. Ranks may hold different
/// numbers of rows, or none.
Tensor all_gather(const Operand& x, const Group& group);

/// The mean along dimension 0 of the whole batch: the sum over all ranks' rows, over their number.
/// Unlike a mean of the ranks' means, it is right when their shares differ.
Tensor batch_mean(const Operand& items, const Group& group);

/// Gives the variables rank 0's values, and from then on averages their gradients over the ranks in
/// every backward pass. Every rank passes the same variables, in the same order.
void replicate(const std::vector<Tensor>& variables, const Group& group,
               Source where = Source::current());

}  // namespace weft::dist
