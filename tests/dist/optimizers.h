// One optimizer of each kind, for the tests of shards.
#pragma once

#include "tests/support/support.h"

namespace weft::test {

/// An optimizer of a program's own, which looks at each parameter as a whole.
class NormalizedMomentum : public optim::Optimizer {
 public:
  explicit NormalizedMomentum(const std::vector<Tensor>& parameters)
      : Optimizer(parameters, 0.1, 0, 1) {}

 private:
  void update(const Slot& slot, const Tensor& gradient) override {
    assign(slot.state[0], 0.5 * slot.state[0] + gradient);
    assign(slot.parameter, slot.parameter - lr() * slot.state[0] / (1 + norm(slot.state[0])));
  }
};

inline constexpr int optimizers = 6;

inline std::unique_ptr<optim::Optimizer> optimizer_for(const nn::Module& model, int kind) {
  const std::vector<Tensor> all = model.parameters();
  switch (kind) {
    case 0: return std::make_unique<optim::SGD>(all, optim::SGDOptions{.lr = 0.1, .momentum = 0.9});
    case 1:
      return std::make_unique<optim::AdamW>(all, optim::AdamWOptions{.lr = 0.01, .eps = 1e-3});
    case 2: return std::make_unique<optim::LARS>(all, optim::LARSOptions{.trust = 0.1});
    case 3: return std::make_unique<optim::LAMB>(all, optim::LAMBOptions{.lr = 0.01, .eps = 1e-3});
    case 4: return std::make_unique<optim::Muon>(all);
    default: return std::make_unique<NormalizedMomentum>(all);
  }
}

}  // namespace weft::test
