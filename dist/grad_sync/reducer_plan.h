// The all-gather that opens a distributed backward pass. It finds the variables that any rank uses.
// Tapes may differ between ranks; after this, the order of their communication cannot.
#pragma once

#include "autograd/distributed/process_group.h"
#include "dist/collectives/communicator.h"

namespace weft::dist {

struct ReducerPlan {
  struct Gradient {
    /// On every rank it is complete once this many of the tape's collectives have run.
    std::int64_t after = 0;
    bool is_reached_here = false;
  };

  /// The variables that any rank reaches, by slot. The last comes first, as it tends to in
  /// backward.
  std::map<std::int64_t, Gradient, std::greater<>> gradients;
  /// This rank's weight in the sum over ranks: 1, unless ranks accumulated different counts.
  double weight = 0;
  /// The sum of the weights in the ranks' plans.
  double total_weight = 0;
  /// Whether bf16 went into any rank's gradients.
  bool is_mixed = false;
};

/// Throws on every rank if they would run different collectives.
ReducerPlan agree_on_plan(Communicator& communicator, const BackwardPlan& plan);

}  // namespace weft::dist
