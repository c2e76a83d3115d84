// Global tensors, like PyTorch's DTensor: write the program for one process, and run it on many.
//
// A global tensor has the whole tensor's shape, and every op gives what it would for the whole,
// but each rank holds only its part. An op that sums over the split dimension adds an all-reduce,
// and one with no better rule gathers its inputs. So all ranks run the same ops, and read a global
// tensor's values together. A result with no split dimension, such as a loss, is a plain tensor.
//
// A plain tensor that meets a global one must be the same on every rank. In a group of one, a
// global tensor is a plain one.
#pragma once

#include <weft/dist/group.h>

namespace weft::dist {

/// Every rank passes the same `whole`, and keeps its `group.share` along `dim`. No data is sent.
WEFT_API Tensor distribute(const Operand& whole, const Group& group, std::int64_t dim = 0);

/// The ranks' parts, joined along `dim` in their order. A part may have any size there, or none.
/// This is a collective, for the sizes.
WEFT_API Tensor from_local(const Operand& part, const Group& group, std::int64_t dim = 0);

/// The elements that this rank holds, as a plain tensor. It is on the tape, except for a sharded or
/// partitioned variable. After `cat` along the split dimension, it has a piece of each input.
WEFT_API Tensor local_part(const Tensor& x);

/// How often the group has gathered a global tensor, for an op without a rule or for a read. A
/// `Timeline` shows each with its line.
WEFT_API std::int64_t implicit_gathers(const Group& group);

}  // namespace weft::dist
