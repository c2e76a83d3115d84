// Where `--init`, `weft embed` and `weft eval` find an encoder's weights, and their metadata.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/datasets/augmentation.h>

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
  bool rounds_to_bytes = false;  ///< as in `datasets::RangeChoice`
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

}  // namespace weft::training
