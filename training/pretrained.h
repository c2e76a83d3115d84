// Trained models, with the preprocessing that they expect: a run's encoder, a published model, or a
// classifier from `fit`.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/nn/layers.h>
#include <weft/nn/sequential.h>

#include <filesystem>
#include <optional>

namespace weft::training {

/// How images become a model's inputs.
struct Preprocessing {
  Shape shape = {};  ///< [any, channels, height, width]
  datasets::PixelStatistics statistics = {};
  /// The stored values that are black and white, if the model was trained on more than 8 bits.
  std::vector<double> value_range = {};
  /// Whether deeper images are rounded to 8 bits, as they were for the model's training.
  bool rounds_to_bytes = false;
  /// For `datasets::centre_crops`.
  datasets::Resizing resizing = {};
};

/// What overrides the weights' own metadata. The names are the commands' flags.
struct PretrainedOptions {
  std::string model = {};
  std::optional<std::int64_t> size = {};
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  std::vector<double> value_range = {};
  std::optional<double> crop_fraction = {};
};

/// An encoder, and perhaps a linear classifier on its features.
class WEFT_API Pretrained : public nn::Module {
 public:
  /// Takes [n, channels, height, width], as u8 or from 0 to 1, and normalises it. Returns the
  /// logits if there is a `head`, and else the features.
  Tensor forward(const Tensor& images) override;

  /// It takes normalised images.
  nn::Sequential encoder;
  std::int64_t features = 0;
  std::optional<nn::Linear> head;
  /// The names of the head's outputs.
  std::vector<std::string> classes;
  Preprocessing preprocessing;
  /// The encoder's architecture, as `--model` and `--norm` name it.
  std::string model;
  std::string norm;
  /// The `--set` options in which it differs from that model, such as `vit_registers`.
  std::map<std::string, double> layout;

 protected:
  void declare(nn::Members& members) override;
};

/// Loads a run's folder, a checkpoint, a safetensors file, a folder as the Hugging Face hub serves
/// it, or hf://OWNER/NAME. The result is on the CPU, in f32 and in evaluation mode. A published
/// classifier keeps its `head`; reset that, or call the `encoder`, for its features.
WEFT_API Pretrained load_pretrained(const std::filesystem::path& weights,
                                    const PretrainedOptions& options = {});

/// Writes a safetensors file, atomically, from which `load_pretrained` restores the whole model.
WEFT_API void save_pretrained(const std::filesystem::path& file, Pretrained& model);

}  // namespace weft::training
