// Vision transformers, which load timm's weights.
#pragma once

#include <weft/nn/sequential.h>
#include <weft/nn/transformer.h>

namespace weft::nn {

struct ViTOptions {
  /// With 0 there is no head, and the result is the class token's features.
  std::int64_t classes = 1000;
  std::int64_t channels = 3;
  Size2d size = 224;
  std::int64_t patch = 16;
  /// That of the last block. It rises evenly from 0 at the first.
  double stochastic_depth = 0;
  double eps = 1e-6;
  /// Takes images of other sizes too, by resizing the position embedding bicubically.
  bool any_size = false;
  /// Takes sides that the patch's does not divide, and ignores their last pixels.
  bool drop_remainder = false;
  /// Gives every block the same `stochastic_depth`.
  bool uniform_depth = false;
  /// Resizes the position embedding as if to that many more patches a side. DINO has 0.1.
  double position_offset = 0;
};

/// The width of a `ViT`'s tokens, the number of its blocks, and the heads in each.
struct ViTLayout {
  std::int64_t width;
  std::int64_t depth;
  std::int64_t heads;
  /// The hidden width of the MLPs. 0 means four times the width.
  std::int64_t hidden = 0;
  /// These three are as in `TransformerBlockOptions`.
  bool qkv_bias = true;
  bool swiglu = false;
  double layer_scale = 0;
  /// Register tokens (Darcet et al., 2024). With any, only the patches have position embeddings.
  std::int64_t registers = 0;
  /// Without a class token, an image's features are the mean of its patches'.
  bool class_token = true;
};

/// The vision transformer (Dosovitskiy et al., 2021), with timm's names and initialisation.
class WEFT_API ViT : public Cloneable<ViT> {
 public:
  explicit ViT(ViTLayout layout, ViTOptions options = {});
  Tensor forward(const Tensor& x) override;
  ViT blank() const;

  /// Any class token, and the patches, after the last norm: [batch, 1 + patches, width].
  /// With `kept`, which is i64 [batch, any], the blocks see only the patches that it names.
  Tensor tokens(const Operand& images, const Tensor& kept = {});
  /// `tokens` for masked image modelling: `token` [1, width] takes the place of the patches where
  /// the bool `mask` [batch, patches] is true.
  Tensor masked_tokens(const Operand& images, const Tensor& mask, const Tensor& token);
  const ViTOptions& options() const { return options_; }
  const ViTLayout& layout() const { return layout_; }

  Tensor cls_token;  ///< undefined without a class token
  Tensor reg_token;  ///< undefined without registers
  Tensor pos_embed;
  Conv2d patch_embed;  ///< named `patch_embed.proj`
  Sequential blocks;
  LayerNorm norm;
  std::optional<Linear> head;

 protected:
  void declare(Members& members) override;

 private:
  Tensor positions(const Shape& images) const;
  Tensor embed(const Operand& images, const Tensor& mask = {}, const Tensor& token = {});
  Tensor encode(const Operand& embedded);

  ViTLayout layout_;
  ViTOptions options_;
};

/// MAE's fixed position embeddings for a grid of patches, as f32 [patches, width]: the sines and
/// cosines of a patch's column, and then those of its row. The width must be a multiple of 4.
WEFT_API Tensor sincos_positions(Size2d grid, std::int64_t width);

/// 12 blocks of width 192, with 3 heads.
WEFT_API ViT vit_tiny(ViTOptions options = {});
/// 12 blocks of width 384, with 6 heads.
WEFT_API ViT vit_small(ViTOptions options = {});
/// 12 blocks of width 768, with 12 heads.
WEFT_API ViT vit_base(ViTOptions options = {});

}  // namespace weft::nn
