// Attention layers on [batch, tokens, width], with the parameter names of timm's.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/nn/layers.h>
#include <weft/nn/norms.h>

namespace weft::nn {

struct MultiheadAttentionOptions {
  /// Token i sees only tokens 0 to i.
  bool causal = false;
  bool qkv_bias = true;
};

/// `attention` in several heads, between the linear layers `qkv` and `proj`. It takes and gives
/// [batch, tokens, width].
class WEFT_API MultiheadAttention : public Cloneable<MultiheadAttention> {
 public:
  MultiheadAttention(std::int64_t width, std::int64_t heads,
                     MultiheadAttentionOptions options = {});
  Tensor forward(const Tensor& x) override { return attend({x, caller()}); }
  MultiheadAttention blank() const { return {proj.weight.shape()[0], heads_, options_}; }

  /// Takes the keys and values from `context`, or from `x` if that is undefined. The mask is as for
  /// `attention`: [queries, keys], or [batch, heads, queries, keys] where any size may be 1.
  Tensor attend(const Operand& x, const Tensor& context = {}, const Tensor& mask = {});

  Linear qkv;
  Linear proj;

 protected:
  void declare(Members& members) override;

 private:
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

/// Two linear layers with a GELU between them.
class WEFT_API Mlp : public Cloneable<Mlp> {
 public:
  Mlp(std::int64_t width, std::int64_t hidden, GeluOptions gelu = {})
      : fc1(width, hidden), fc2(hidden, width), gelu_(gelu) {}
  Tensor forward(const Tensor& x) override;
  Mlp blank() const;

  /// SwiGLU (Shazeer, 2020): `fc1` gives two halves of `hidden`, and `fc2` takes silu(a) · b.
  static Mlp swiglu(std::int64_t width, std::int64_t hidden);

  Linear fc1;
  Linear fc2;

 protected:
  void declare(Members& members) override;

 private:
  GeluOptions gelu_;
  bool is_gated_ = false;
};

struct TransformerBlockOptions {
  bool causal = false;
  /// The hidden width of the MLP, over the block's.
  double mlp_ratio = 4;
  /// Both act in training on each of the two branches, before it is added.
  double dropout = 0;
  double stochastic_depth = 0;
  double eps = 1e-5;
  GeluOptions gelu = {};
  bool qkv_bias = true;
  /// Whether the MLP is `Mlp::swiglu`.
  bool swiglu = false;
  /// Unless 0, LayerScale: a learned factor for each channel of a branch, which starts at this.
  double layer_scale = 0;
};

/// x += attn(norm1(x)), and then x += mlp(norm2(x)).
class WEFT_API TransformerBlock : public Cloneable<TransformerBlock> {
 public:
  TransformerBlock(std::int64_t width, std::int64_t heads, TransformerBlockOptions options = {});
  Tensor forward(const Tensor& x) override { return with_mask({x, caller()}, {}); }
  TransformerBlock blank() const { return {attn.proj.weight.shape()[0], heads_, options_}; }

  /// With a mask as for `MultiheadAttention::attend`.
  Tensor with_mask(const Operand& x, const Tensor& mask);

  LayerNorm norm1;
  MultiheadAttention attn;
  LayerNorm norm2;
  Mlp mlp;
  Tensor ls1;  ///< LayerScale's factors, named `ls1.gamma` and `ls2.gamma`, or undefined
  Tensor ls2;

 protected:
  void declare(Members& members) override;

 private:
  friend class ViT;
  /// With `first_only`, only the first token's result is computed.
  Tensor compute(const Operand& x, const Tensor& mask, bool first_only);

  std::int64_t heads_;
  TransformerBlockOptions options_;
};

}  // namespace weft::nn
