#include <weft/autograd/factories.h>
#include <weft/nn/vit.h>

#include <typeinfo>

#include "tensor/fail.h"

namespace weft::nn {
namespace {

std::int64_t count_patches(const ViTOptions& options) {
  const auto [height, width] = options.size;
  if (options.patch < 1 || std::min(height, width) < options.patch ||
      (!options.drop_remainder && (height % options.patch != 0 || width % options.patch != 0)))
    fail("ViT: the patch's side must divide the image's, got {} for {} by {}", options.patch,
         height, width);
  return Shape{height / options.patch, width / options.patch}.elements();
}

/// The position embeddings that come before those of the patches.
std::int64_t class_positions(const ViTLayout& layout) { return layout.registers > 0 ? 0 : 1; }

double mlp_ratio(const ViTLayout& layout) {
  if (layout.hidden == 0) return 4;
  // A block rounds the product down.
  return (static_cast<double>(layout.hidden) + 0.5) / static_cast<double>(layout.width);
}

}  // namespace

// timm cuts its normal distribution off at ±2, which is 100 of these standard deviations.
ViT::ViT(ViTLayout layout, ViTOptions options)
    : cls_token(variable(1e-6 * randn({1, 1, layout.width}))),
      pos_embed(variable(
          0.02 * randn({1, class_positions(layout) + count_patches(options), layout.width}))),
      patch_embed(options.channels, layout.width, options.patch, {.stride = options.patch}),
      norm(layout.width, {.eps = options.eps}),
      layout_(layout),
      options_(options) {
  if (layout.depth < 1 || options.classes < 0)
    fail("ViT: needs a positive depth and classes from 0 up, got {} and {}", layout.depth,
         options.classes);
  if (layout.registers != 0)
    reg_token = variable(1e-6 * randn({1, layout.registers, layout.width}));
  const auto last = static_cast<double>(std::max<std::int64_t>(layout.depth - 1, 1));
  for (std::int64_t i = 0; i < layout.depth; ++i) {
    blocks.add(backward_barrier(TransformerBlock(
        layout.width, layout.heads,
        {.mlp_ratio = mlp_ratio(layout),
         .stochastic_depth = options.stochastic_depth * static_cast<double>(i) / last,
         .eps = options.eps,
         .qkv_bias = layout.qkv_bias,
         .swiglu = layout.swiglu,
         .layer_scale = layout.layer_scale})));
  }
  std::vector<Module*> all = blocks.modules();
  if (options.classes > 0) all.push_back(&head.emplace(layout.width, options.classes));
  for (Module* module : all) {
    if (auto* layer = dynamic_cast<Linear*>(module)) {
      assign(layer->weight, 0.02 * randn(layer->weight.shape()));
      if (layer->bias.defined()) assign(layer->bias, zeros_like(layer->bias));
    }
  }
}

ViT ViT::blank() const {
  ViT model(layout_, options_);
  model.head = head ? std::optional(head->blank()) : std::nullopt;  // it may have been replaced
  return model;
}

/// The position embedding for images of that shape, if the model takes them.
Tensor ViT::positions(const Shape& images) const {
  const auto [height, width] = options_.size;
  const bool has_channels = images.size() == 4 && images[1] == options_.channels;
  if (has_channels && images[2] == height && images[3] == width) return pos_embed;
  if (!has_channels || !options_.any_size) {
    fail(
        "ViT: needs images [batch, {}, {}, {}], got {}; resize() them, or give the model their "
        "size",
        options_.channels, height, width, images);
  }
  const std::int64_t patch = options_.patch;
  // This throws unless the patches fit.
  count_patches(
      {.size = {images[2], images[3]}, .patch = patch, .drop_remainder = options_.drop_remainder});
  const std::int64_t first = class_positions(layout_);
  const Tensor grid = reshape(transpose(slice(pos_embed, 1, first, pos_embed.shape()[1]), 1, 2),
                              {1, -1, height / patch, width / patch});
  const Tensor resized =
      resize(grid, {images[2] / patch, images[3] / patch}, {.mode = Interpolation::bicubic});
  return cat({slice(pos_embed, 1, 0, first), transpose(flatten(resized, 2), 1, 2)}, 1);
}

/// The tokens that go into the first block.
Tensor ViT::embed(const Operand& images, const Tensor& kept) {
  const Source where = images.where();
  const Tensor embedding = positions(images.shape());
  const std::int64_t batch = images.shape()[0];
  const Tensor patches = transpose(flatten(patch_embed(images), 2), 1, 2);
  const Tensor first = expand(cls_token, {batch, 1, -1});
  Tensor x =
      reg_token.defined()
          ? cat({first, expand(reg_token, {batch, -1, -1}), Operand(patches, where) + embedding}, 1,
                where)
          : Operand(cat({first, patches}, 1, where), where) + embedding;
  if (!kept.defined()) return x;
  if (kept.dtype() != DType::i64 || kept.ndim() != 2 || kept.shape()[0] != batch)
    fail("ViT: needs the kept patches as i64 [{}, any], got {} {}", batch, kept.dtype(),
         kept.shape());
  const std::int64_t prefix = 1 + layout_.registers;
  const Tensor chosen = gather({slice(x, 1, prefix, x.shape()[1]), where}, 1, unsqueeze(kept, 2));
  return cat({slice(x, 1, 0, prefix), chosen}, 1, where);
}

Tensor ViT::tokens(const Operand& images, const Tensor& kept) {
  const Source where = images.where();
  const auto body = [&] {
    Tensor x = blocks({embed(images, kept), where});
    if (reg_token.defined())
      x = cat({slice(x, 1, 0, 1), slice(x, 1, 1 + layout_.registers, x.shape()[1])}, 1, where);
    return norm({x, where});
  };
  return call(body, where);
}

// Only the class token is read, so the last block need not compute the others.
Tensor ViT::forward(const Tensor& x) {
  const Source where = caller();
  Tensor y = embed({x, where}, {});
  const auto all_blocks = [&] {
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      Module& block = blocks[i];
      y = i + 1 == blocks.size() && typeid(block) == typeid(TransformerBlock)
              ? static_cast<TransformerBlock&>(block).compute({y, where}, {}, /*first_only=*/true)
              : block({y, where});
    }
    return y;
  };
  const Tensor features = norm({select({blocks.call(all_blocks, where), where}, 1, 0), where});
  return head ? (*head)({features, where}) : features;
}

void ViT::declare(Members& members) {
  members.parameter("cls_token", cls_token);
  members.parameter("reg_token", reg_token);
  members.parameter("pos_embed", pos_embed);
  members.child("patch_embed.proj", patch_embed);
  members.child("blocks", blocks);
  members.child("norm", norm);
  if (head) members.child("head", *head);
}

ViT vit_tiny(ViTOptions options) { return ViT({.width = 192, .depth = 12, .heads = 3}, options); }
ViT vit_small(ViTOptions options) { return ViT({.width = 384, .depth = 12, .heads = 6}, options); }
ViT vit_base(ViTOptions options) { return ViT({.width = 768, .depth = 12, .heads = 12}, options); }

}  // namespace weft::nn
