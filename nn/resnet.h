// Residual networks, which load torchvision's weights.
#pragma once

#include <weft/nn/layers.h>
#include <weft/nn/norms.h>
#include <weft/nn/sequential.h>

namespace weft::nn {

struct ResNetOptions {
  /// With 0 there is no `fc`, and the result is the pooled features.
  std::int64_t classes = 1000;
  std::int64_t channels = 3;
  /// For images of about 32 × 32: the first convolution is 3 × 3 with stride 1, and no pooling
  /// follows it.
  bool small_stem = false;
  Norm norm = Norm::batch;
};

/// The depth and width of a `ResNet`.
struct ResNetLayout {
  /// The blocks in each stage. A stage doubles the width, and halves the image's sides.
  std::vector<std::int64_t> blocks;
  /// Whether a block has three convolutions and gives four times its width, and not two.
  bool bottleneck = false;
  /// Of the first convolution, and of the first stage.
  std::int64_t width = 64;
  /// Unless empty, each stage's width, in place of the doubling.
  std::vector<std::int64_t> widths = {};
  /// More padding for the first convolution, beyond half its kernel.
  std::int64_t extra_padding = 0;
  /// Whether a ReLU follows that convolution's norm.
  bool stem_relu = true;
};

/// The residual network (He et al., 2016), with torchvision's names and initialisation.
class WEFT_API ResNet : public Cloneable<ResNet> {
 public:
  explicit ResNet(ResNetLayout layout, ResNetOptions options = {});
  Tensor forward(const Tensor& x) override;
  ResNet blank() const;

  /// What `fc` takes: [batch, feature_count()].
  Tensor features(const Operand& images);
  std::int64_t feature_count() const { return feature_count_; }

  Conv2d conv1;
  std::unique_ptr<Module> bn1;     ///< a `BatchNorm` or a `GroupNorm`
  std::vector<Sequential> stages;  ///< named `layer1` and so on
  std::optional<Linear> fc;

 protected:
  void declare(Members& members) override;

 private:
  ResNetLayout layout_;
  ResNetOptions options_;
  std::int64_t feature_count_;
};

/// torchvision's `resnet18`, with 512 features.
WEFT_API ResNet resnet18(ResNetOptions options = {});
/// torchvision's `resnet34`, with 512 features.
WEFT_API ResNet resnet34(ResNetOptions options = {});
/// torchvision's `resnet50`, with 2048 features.
WEFT_API ResNet resnet50(ResNetOptions options = {});

}  // namespace weft::nn
