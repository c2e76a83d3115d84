#include "autograd/distributed/global.h"

#include <weft/autograd/ops.h>
#include <weft/dist/global.h>

#include "autograd/distributed/invariants.h"
#include "autograd/distributed/sharding.h"
#include "autograd/engine/recomputation.h"
#include "dist/group_impl.h"
#include "dist/transport/connection.h"

namespace weft::dist {

Tensor distribute(const Operand& whole, const Group& group, std::int64_t dim) {
  const int along = checked_dim("distribute", dim, whole.shape());
  const std::shared_ptr<GroupImpl>& ranks = GroupImpl::of(group);
  if (is_global(whole) && layout_of(whole).group != ranks)
    fail("distribute: the tensor is global already, and belongs to another group");
  if (!ranks) return reshape(whole, whole.shape());
  const SplitLayout layout = SplitLayout::even(ranks, along, whole.shape()[along]);
  const SharedScope scope(ranks);
  if (is_global(whole))
    return reshape({make_global(to_layout(whole, layout), layout), whole.where()}, whole.shape());
  Tensor checked = whole;
  if (checks_at(whole.where())) {
    checked = with_invariant(
        whole, {.what = "the tensor given to distribute at " + to_string(whole.where()),
                .remedy = "give every rank the same one, with the same seed, or pass a rank's own "
                          "rows to dist::from_local",
                .key = key_of(to_string(whole.where())),
                .value = Checksum(array_of(whole)),
                .group = ranks.get()});
  }
  return make_global(take({checked, whole.where()}, along, layout.own_ranges()), layout);
}

Tensor from_local(const Operand& part, const Group& group, std::int64_t dim) {
  const int along = checked_dim("from_local", dim, part.shape());
  if (is_global(part)) fail("from_local: the tensor is global already");
  const std::shared_ptr<GroupImpl>& ranks = GroupImpl::of(group);
  if (!ranks) return reshape(part, part.shape());
  const std::vector<std::int64_t> counts = Recomputation::once([&] {
    const Call call =
        call_on(fmt::format("from_local along {} ", along), meta_of(part).transpose(0, along),
                is_recorded(part), part.where(), /*any_rows=*/true);
    std::vector<std::int64_t> all;
    for (const std::string& theirs :
         ranks->communicator().all_gather_bytes(call, packed(part.shape()[along])))
      all.push_back(unpacked<std::int64_t>(theirs));
    return all;
  });
  return make_global(as_own_rows("from_local", part, ranks),
                     SplitLayout::of_counts(ranks, along, counts));
}

Tensor local_part(const Tensor& x) {
  if (is_global(x)) return as_own_rows("local_part", part_of(x), layout_of(x).group);
  const bool is_stored_in_parts = x.is_variable() && shard_spec_of(x) != nullptr;
  return is_stored_in_parts ? detach(stored_part(x)) : reshape(x, x.shape());
}

std::int64_t implicit_gathers(const Group& group) {
  return group.size() == 1 ? 0 : GroupImpl::of(group)->implicit_gathers;
}

}  // namespace weft::dist
