#include <weft/autograd/factories.h>
#include <weft/nn/transformer.h>

#include "autograd/ops/rules.h"

namespace weft::nn {
namespace {

std::int64_t checked_width(std::int64_t width, std::int64_t heads) {
  if (width < 1 || heads < 1 || width % heads != 0)
    fail("MultiheadAttention: the heads must divide a positive width, got {} for {}", heads, width);
  return Shape{width, width}.elements() / width;  // which refuses a width that overflows
}

std::int64_t hidden_width(std::int64_t width, double ratio) {
  const double hidden = static_cast<double>(width) * ratio;
  if (!(hidden >= 1 && hidden < 0x1p62))
    fail("TransformerBlock: mlp_ratio {} leaves no hidden width for {}", ratio, width);
  return static_cast<std::int64_t>(hidden);
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t width, std::int64_t heads,
                                       MultiheadAttentionOptions options)
    : qkv(width, 3 * checked_width(width, heads), {.bias = options.qkv_bias}),
      proj(width, width),
      heads_(heads),
      options_(options) {}

Tensor MultiheadAttention::attend(const Operand& x, const Tensor& context, const Tensor& mask) {
  const Source where = x.where();
  const auto body = [&] {
    const std::int64_t width = proj.weight.shape()[0];
    const Tensor& source = context.defined() ? context : x;
    for (const Tensor& tokens : {Tensor(x), source}) {
      if (tokens.ndim() != 3 || tokens.shape()[2] != width)
        fail("MultiheadAttention: needs shape [batch, tokens, {}], got {}", width, tokens.shape());
    }
    // Some thirds of `qkv`, as [batch, tokens, thirds, heads, a head's width].
    const auto project = [&](const Tensor& tokens, std::int64_t first, std::int64_t thirds) {
      const auto part = [&](const Tensor& all) {
        if (!all.defined() || thirds == 3) return all;
        return slice({all, where}, 0, first * width, (first + thirds) * width);
      };
      return reshape({linear({tokens, where}, part(qkv.weight), part(qkv.bias)), where},
                     {tokens.shape()[0], tokens.shape()[1], thirds, heads_, width / heads_});
    };
    const auto by_head = [&](const Tensor& tokens, std::int64_t third) {
      return transpose(squeeze(project(tokens, third, 1), 2), 1, 2);
    };
    const AttentionOptions options{.mask = mask, .causal = options_.causal};
    const Tensor mixed = context.defined() ? attention({by_head(x, 0), where}, by_head(context, 1),
                                                       by_head(context, 2), options)
                                           : self_attention({project(x, 0, 3), where}, options);
    return proj({flatten(transpose(mixed, 1, 2), 2), where});
  };
  return call(body, where);
}

void MultiheadAttention::declare(Members& members) {
  members.child("qkv", qkv);
  members.child("proj", proj);
}

Mlp Mlp::swiglu(std::int64_t width, std::int64_t hidden) {
  Mlp gated(width, hidden);
  gated.fc1 = Linear(width, 2 * hidden);
  gated.is_gated_ = true;
  return gated;
}

Mlp Mlp::blank() const {
  const Shape& shape = fc1.weight.shape();
  return is_gated_ ? swiglu(shape[1], shape[0] / 2) : Mlp(shape[1], shape[0], gelu_);
}

Tensor Mlp::forward(const Tensor& x) {
  const Operand y(fc1({x, caller()}), caller());
  if (!is_gated_) return fc2({gelu(y, gelu_), caller()});
  const std::vector<Tensor> halves = split(y, fc2.weight.shape()[1], -1);
  return fc2({silu({halves[0], caller()}) * halves[1], caller()});
}

void Mlp::declare(Members& members) {
  members.child("fc1", fc1);
  members.child("fc2", fc2);
}

TransformerBlock::TransformerBlock(std::int64_t width, std::int64_t heads,
                                   TransformerBlockOptions options)
    : norm1(width, {.eps = options.eps}),
      attn(width, heads, {.causal = options.causal, .qkv_bias = options.qkv_bias}),
      norm2(width, {.eps = options.eps}),
      mlp(options.swiglu ? Mlp::swiglu(width, hidden_width(width, options.mlp_ratio))
                         : Mlp(width, hidden_width(width, options.mlp_ratio), options.gelu)),
      heads_(heads),
      options_(options) {
  for (const double probability : {options.dropout, options.stochastic_depth}) {
    if (!(probability >= 0 && probability <= 1))
      fail("TransformerBlock: dropout and stochastic_depth must be from 0 to 1, got {}",
           probability);
  }
  if (options.layer_scale == 0) return;
  ls1 = variable(full({width}, options.layer_scale));
  ls2 = variable(full({width}, options.layer_scale));
}

Tensor TransformerBlock::with_mask(const Operand& x, const Tensor& mask) {
  return compute(x, mask, /*first_only=*/false);
}

Tensor TransformerBlock::compute(const Operand& x, const Tensor& mask, bool first_only) {
  const Source where = x.where();
  const auto body = [&] {
    const auto residual = [&](Tensor branch, const Tensor& scale) {
      if (scale.defined()) branch = Operand(branch, where) * scale;
      if (!is_training()) return branch;
      return stochastic_depth({dropout({branch, where}, options_.dropout), where},
                              options_.stochastic_depth);
    };
    const auto wanted = [&](const Operand& tokens) {
      return first_only ? Operand(slice(tokens, 1, 0, 1), where) : tokens;
    };
    const Operand normalized(norm1.for_matmul(x), where);
    // On a GPU, one kernel for all queries costs less than the many launches for a single one.
    const Tensor attended = first_only && x.device().is_cpu()
                                ? attn.attend(wanted(normalized), normalized, mask)
                                : Tensor(wanted({attn.attend(normalized, {}, mask), where}));
    const Operand y(wanted(x) + residual(attended, ls1), where);
    return y + residual(mlp({norm2.for_matmul(y), where}), ls2);
  };
  return call(body, where);
}

void TransformerBlock::declare(Members& members) {
  members.child("norm1", norm1);
  members.child("attn", attn);
  members.parameter("ls1.gamma", ls1);
  members.child("norm2", norm2);
  members.child("mlp", mlp);
  members.parameter("ls2.gamma", ls2);
}

}  // namespace weft::nn
