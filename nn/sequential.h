#pragma once

#include <weft/nn/module.h>

namespace weft::nn {

/// Modules in a row, named "0", "1" and so on. A `BatchNorm` and a `ReLU` after it run as one op,
/// and in inference so does a `Conv2d` without a bias before them.
/// Braces around a single `Sequential` move it, as C++ has it; `add` nests it.
class WEFT_API Sequential : public Cloneable<Sequential> {
 public:
  Sequential() = default;
  template <std::derived_from<Module>... Layers>
  Sequential(Layers&&... layers) {  // NOLINT(bugprone-forwarding-reference-overload): rvalues only
    (add(std::forward<Layers>(layers)), ...);
  }

  /// Takes the layer over, and returns it in its new place. Add layers before `replicate`.
  template <std::derived_from<Module> Layer>
  Layer& add(Layer layer) {
    return static_cast<Layer&>(append(std::make_unique<Layer>(std::move(layer))));
  }

  std::size_t size() const { return layers_.size(); }
  Module& operator[](std::size_t index);

  Tensor forward(const Tensor& x) override;
  Sequential blank() const;

 protected:
  void declare(Members& members) override;

 private:
  Module& append(std::unique_ptr<Module> layer);

  std::vector<std::unique_ptr<Module>> layers_;
};

}  // namespace weft::nn
