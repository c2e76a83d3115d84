// Differentiable collectives, which are recorded on the tape like any other op.
//
// They are the layer beneath global tensors (dist/global.h), and take only plain ones. A
// collective's rule is its exact adjoint. The ranks have one loss, and each starts backward from
// 1/N, so every variable gets the gradient of that loss.
//
// Every rank calls a collective, with a tensor that needs a gradient on all or on none, and uses
// the result in its loss if any does. That holds too where it gives or gets no rows, or only zeros.
#pragma once

#include <weft/dist/global.h>
#include <weft/dist/group.h>
#include <weft/dist/placements.h>

namespace weft::dist {

/// How `all_reduce` combines the ranks' values.
enum class Reduction { sum, mean, max, min };

// With `x` of one shape on every rank.

/// The sum of every rank's `x`.
WEFT_API Tensor all_reduce(const Operand& x, const Group& group);
/// Element by element. Ranks that tie for a maximum or a minimum share its gradient equally.
WEFT_API Tensor all_reduce(const Operand& x, const Group& group, Reduction reduction);
/// The root's `x`.
WEFT_API Tensor broadcast(const Operand& x, const Group& group, int root = 0);
/// The sum on the root, and zeros on the other ranks.
WEFT_API Tensor reduce(const Operand& x, const Group& group, int root = 0);
/// This rank's rows of the sum: `rows[r]` for rank r, or by default its `group.share`.
WEFT_API Tensor reduce_scatter(const Operand& x, const Group& group,
                               std::vector<std::int64_t> rows = {});

// With any number of rows on each rank, or none. Results are concatenated in the order of the
// ranks.

/// Every rank's rows.
WEFT_API Tensor all_gather(const Operand& x, const Group& group);
/// Every rank's rows on the root, and no rows on the others.
WEFT_API Tensor gather(const Operand& x, const Group& group, int root = 0);
/// This rank's part of the root's rows: the root's `rows[r]` for rank r, or by default its share.
WEFT_API Tensor scatter(const Operand& x, const Group& group, int root = 0,
                        std::vector<std::int64_t> rows = {});
/// Sends the next `rows[r]` rows to rank r, by default its share, and returns those that arrive.
WEFT_API Tensor all_to_all(const Operand& x, const Group& group,
                           std::vector<std::int64_t> rows = {});
/// Sends `x` to rank (rank + `places`) mod size, and returns what arrives.
WEFT_API Tensor ring_shift(const Operand& x, const Group& group, int shift = 1);

/// The mean along dimension 0 of the whole batch: the sum of all ranks' rows, divided by their
/// number. Unlike a mean of the ranks' means, it is right when their shares differ. Of a
/// global tensor, it is `mean(items, 0)`.
WEFT_API Tensor batch_mean(const Operand& items, const Group& group);

/// Returns when every rank has called it. It does not wait for a GPU.
WEFT_API void barrier(const Group& group, Source where = Source::current());

}  // namespace weft::dist
