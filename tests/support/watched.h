#pragma once

#include "autograd/ops/rules.h"

namespace weft::test {

/// The identity, with a rule that calls `visit` and scales the gradient.
inline Tensor watched(const Tensor& x, const std::function<void()>& visit, double scale = 1) {
  struct Watched {
    std::function<void()> visit;
    double scale;
    Traits traits() const { return {"watched"}; }
    Array forward(Arrays in) const { return in[0]; }
    Tensor backward(const Pullback& p) const {
      visit();
      return p.gradient() * scale;
    }
  };
  return weft::apply(Watched{visit, scale}, x);
}

}  // namespace weft::test
