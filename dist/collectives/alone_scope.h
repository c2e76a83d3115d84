#pragma once

#include "autograd/engine/context.h"

namespace weft::dist {

/// Marks the run of a split check that stands for one process. While it lives, a collective on this
/// thread is an error that ends with `remedy`. Nothing has been sent then, so the group stays
/// usable. A null `remedy` allows collectives again.
struct AloneScope : Scoped<const char*> {
  [[nodiscard]] explicit AloneScope(const char* remedy) : Scoped(active_remedy, remedy) {}

  static inline thread_local const char* active_remedy = nullptr;
};

}  // namespace weft::dist
