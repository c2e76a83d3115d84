#pragma once

#include <weft/dist/group.h>

namespace weft::dist {

struct CountedSum {
  Tensor sum;
  std::int64_t count;
};

/// `all_reduce`, under the name `op`, that also adds up a count of each rank's. The counts travel
/// on the host, so reading their sum never waits for a device.
CountedSum all_reduce_counted(const char* op, const Operand& x, std::int64_t count,
                              const Group& group);

struct PlacedRows {
  Tensor all;
  Share own;
};

/// `all_gather`, under the name `op`, that also says where this rank's rows went.
PlacedRows all_gather_placed(const char* op, const Operand& x, const Group& group);

/// The ranks that a sum over the rows of `x` has yet to be summed over: the group, or for a global
/// tensor none.
Group group_left_for(const char* op, const Operand& x, const Group& group);

/// For an op that takes statistics of the batch. Throws in a micro-batch that must be exact.
void check_whole_batch(const char* op);

}  // namespace weft::dist
