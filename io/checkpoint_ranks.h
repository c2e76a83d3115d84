// A checkpoint among several ranks. Only rank 0 uses its disk, so the machines need not share one.
// Tensors travel one at a time, and rank 0's errors are thrown on every rank.
#pragma once

#include <weft/io/checkpoint.h>

#include <functional>

namespace weft::io {

/// Runs `save` on rank 0. The others join the gather of each lazy tensor that it reads.
void save_on_first_rank(const dist::Group& group, const Checkpoint& checkpoint,
                        const std::function<void(const Checkpoint&)>& save);

/// Runs `load` on rank 0. Every rank gets its checkpoint, with lazy tensors that it broadcasts.
std::optional<Checkpoint> load_on_first_rank(
    const dist::Group& group, const std::function<std::optional<Checkpoint>()>& load);

}  // namespace weft::io
