// Where a variable lives among the ranks. Its placement synchronises its gradient in every backward
// pass, however the forward reached it. Modules have `replicate` and `shard` of their own.
#pragma once

#include <weft/autograd/gradients.h>
#include <weft/dist/group.h>

namespace weft::dist {

/// Data parallelism (DDP). Gives the variables rank 0's values, and from then on averages their
/// gradients over the ranks in every backward pass. Every rank passes the same variables, in the
/// same order.
///
/// A variable that is partitioned over a subgroup is replicated over the ranks with the same part.
/// One that is sharded over a subgroup stays so, and its shards are replicated (HSDP): `group` is
/// then all the ranks, or those with this rank's number in their subgroups.
WEFT_API void replicate(const std::vector<Tensor>& variables, const Group& group,
                        Source where = Source::current());

/// Fully sharded data parallelism (FSDP, ZeRO-3). As `replicate`, but a rank stores only its share
/// of each variable's rows, of their gradients and of an optimizer's state. Scalars are replicated,
/// and a partitioned variable is sharded over the ranks with the same part.
///
/// A variable keeps its shape, and ops see all of it. So reading or writing it is a collective.
WEFT_API void shard(const std::vector<Tensor>& variables, const Group& group,
                    Source where = Source::current());

/// Tensor parallelism: a new variable with this rank's share of `whole` along `dim`. Ops see
/// only that part. Norms of gradients, and saved state, are those of all parts together.
/// Every rank's loss must reach its part if any does, if only through zero rows.
WEFT_API Tensor partition(const Tensor& whole, std::int64_t dim, const Group& group);

/// The elements of a variable that this rank stores.
WEFT_API Tensor local_part(const Tensor& variable);

/// `gradients[variable]`. For a sharded or partitioned variable this is a collective, which gathers
/// the ranks' parts.
WEFT_API Tensor whole_gradient(const Gradients& gradients, const Tensor& variable);

}  // namespace weft::dist
