// How `--init`, `weft embed` and `weft eval` find and load an encoder's weights and metadata.
#pragma once

#include <weft/datasets/augmentation.h>
#include <weft/nn/module.h>

#include <filesystem>
#include <optional>

namespace weft::training {

/// An encoder's architecture, and the inputs that it expects.
struct EncoderInfo {
  std::string model = {};  ///< empty for an architecture that weft lacks
  std::string norm = "batch";
  Shape images = {};  ///< [any, channels, height, width]
  datasets::PixelStatistics statistics = {};
  std::vector<double> value_range = {};
  bool rounds_to_bytes = false;           ///< as in `datasets::RangeChoice`
  std::vector<std::string> classes = {};  ///< of a fitted classifier
};

class WEFT_API WeightsSource {
 public:
  /// Takes a safetensors file, a Hugging Face model's folder, a checkpoint, or a run's folder. For
  /// a run that has not finished, it uses the newest intact checkpoint.
  explicit WeightsSource(const std::filesystem::path& given);

  /// The file, or the checkpoint's folder.
  const std::filesystem::path& path() const { return path_; }
  /// Comes from weft's metadata or timm's config.json. Other weights have none.
  std::optional<EncoderInfo> info() const;
  NamedTensors tensors() const;
  /// A checksum, which shows whether the weights at a path have changed.
  std::string fingerprint() const;

 private:
  std::filesystem::path path_;
};

/// An encoder's weights, as weft, torchvision, timm or an SSL library saved them.
class Weights {
 public:
  explicit Weights(const WeightsSource& source);

  /// The kernel size of the convolution that has this name, under any prefix.
  std::optional<std::int64_t> kernel_side(const std::string& name) const;

  /// All the encoder's weights must be under one prefix, with only heads beside them; otherwise an
  /// `InputError` lists the names, and calls the encoder `model`. Position embeddings are resized,
  /// and a first layer for colour images is summed over its channels for grey ones.
  void load_into(nn::Module& encoder, const std::string& model) const;

 private:
  std::string prefix_for(const NamedTensors& expected) const;

  std::filesystem::path path_;
  NamedTensors tensors_;
};

}  // namespace weft::training
