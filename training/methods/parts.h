// What several of the built-in methods are made of.
#pragma once

#include <weft/datasets/masks.h>
#include <weft/losses/masked_modelling.h>
#include <weft/nn/vit.h>
#include <weft/training/method.h>

namespace weft::training::methods {

/// A buffer of random unit rows.
Tensor random_queue(std::int64_t length, std::int64_t width);

/// The cosines between an embedding and each prototype, times any learned `lengths`.
class Prototypes : public nn::Cloneable<Prototypes> {
 public:
  /// `shape` is [prototypes, width].
  explicit Prototypes(const Shape& shape, bool learns_lengths = false);
  Tensor forward(const Tensor& z) override;
  Prototypes blank() const { return Prototypes(weight.shape(), lengths.defined()); }

  Tensor weight;
  Tensor lengths;

 private:
  void declare(nn::Members& members) override;
};

/// A projector, and then `Prototypes`.
nn::Sequential dino_head(Plan& plan, std::int64_t features, std::int64_t prototypes,
                         HeadLayout usual);
inline nn::Module& prototypes_of(nn::Sequential& head) { return head[head.size() - 1]; }
/// The projector of iBOT and DINOv2. It takes patches as well as images, so it has no batch norm.
constexpr HeadLayout token_projector{.width = 128,
                                     .bias = true,
                                     .output_bias = true,
                                     .norm = false,
                                     .gelu = true,
                                     .weight_std = 0.02};

/// A teacher's temperature, which rises linearly from the option `start_temperature` over
/// `temperature_epochs`, or over `temperature_steps`.
class WarmedTemperature {
 public:
  WarmedTemperature(Plan& plan, const std::string& option, double usual);
  double at(const Step& step) const;

 private:
  double last_;
  double first_;
  std::optional<double> epochs_;
  std::optional<double> steps_;
};

// For the methods that mask patches.

/// A single view, which is only cropped and flipped.
std::vector<datasets::Views> one_crop(Plan& plan);
/// The encoder as a ViT of whole patches, or an `InputError`.
nn::ViT& vit_of(const Plan& plan, nn::Sequential& encoder, bool needs_class_token = true);
std::int64_t patch_count(const nn::ViT& vit);
/// Transformer blocks and a norm. An error calls the options `name`_heads and `name`_width.
nn::Sequential transformer(const nn::ViTLayout& layout, double eps, const std::string& name);

// For iBOT and DINOv2.

/// Reads the options `masked_images`, `mask_min` and `mask_max`.
datasets::BlockMaskOptions mask_options(Plan& plan);
losses::Centres zero_centres(std::int64_t prototypes);
void move_centres(const losses::Centres& centres, const losses::TokenScores& teacher,
                  double momentum);

struct Tokens {
  Tensor classes;  ///< [views · rows, width]
  Tensor patches;  ///< [2 · rows, patches, width], of the two global views
};
/// The encoder's tokens for the step's views. In the global ones, `mask_token` replaces the patches
/// that `mask` marks, if there is one.
Tokens tokens_of(const Step& step, nn::Sequential& encoder, const Tensor& mask = {},
                 const Tensor& mask_token = {});

}  // namespace weft::training::methods
