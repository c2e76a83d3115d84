// Where a variable lives among the ranks. Its placement synchronises its gradient in every backward
// pass, however the forward reached it. Modules have `replicate` and `shard` of their own.
#pragma once

#include <weft/autograd/gradients.h>
#include <weft/dist/global.h>

namespace weft::dist {

/// Data parallelism (DDP). Gives the variables rank 0's values, and from then on sums their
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

/// Marks variables that are meant to differ between the ranks, such as a rank's own expert. An
/// optimizer otherwise refuses a parameter that the ranks of a pass do not keep equal. A module's
/// `replicate` and `shard` pass over these.
WEFT_API void keep_local(const std::vector<Tensor>& variables);

/// `gradients[variable]`. For a sharded or partitioned variable this is a collective, which gathers
/// the ranks' parts.
WEFT_API Tensor whole_gradient(const Gradients& gradients, const Tensor& variable);

}  // namespace weft::dist
