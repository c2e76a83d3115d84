#pragma once

#include <weft/autograd/named_tensors.h>

#include <vector>

namespace weft::nn {

/// Null, except under `weft run --verify`. It gets a module's variables whenever those are listed.
extern void (*member_watcher)(const std::vector<NamedTensors::Entry>& members);

}  // namespace weft::nn
