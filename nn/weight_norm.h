#pragma once

#include <weft/nn/layers.h>

#include <optional>

namespace weft::nn {

/// A layer whose weight is g · v / ‖v‖, with a length g and a direction v for each output
/// (Salimans and Kingma, 2016). It starts as the same function as the layer that it takes over, but
/// with new variables, so a tie to that layer's weight ends.
class WEFT_API WeightNorm : public Cloneable<WeightNorm> {
 public:
  explicit WeightNorm(Linear layer);
  explicit WeightNorm(Conv2d layer);
  Tensor forward(const Tensor& x) override;
  WeightNorm blank() const;

  Tensor bias;      ///< may be undefined
  Tensor weight_g;  ///< the lengths
  Tensor weight_v;  ///< the directions, in the weight's shape

 protected:
  void declare(Members& members) override;

 private:
  WeightNorm(const Tensor& weight, const Tensor& offsets,
             std::optional<ConvolutionOptions> convolution);

  std::optional<ConvolutionOptions> convolution_;
};

}  // namespace weft::nn
