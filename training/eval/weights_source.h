// Where `--init`, `weft embed` and `weft eval` find an encoder's weights, and what those record.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/datasets/augmentation.h>

#include <filesystem>
#include <optional>

namespace weft::training {

/// How an encoder was built and fed.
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
  /// A safetensors file, a hub's folder, a checkpoint, or a run's folder. Of a run that has not
  /// finished, the newest checkpoint that is whole serves.
  explicit WeightsSource(const std::filesystem::path& given);

  /// The file, or the checkpoint's folder.
  const std::filesystem::path& path() const { return path_; }
  /// From weft's metadata, or from timm's config.json. Nothing for other weights.
  std::optional<EncoderInfo> info() const;
  NamedTensors tensors() const;
  /// Tells whether the weights at a path are still the same.
  std::string fingerprint() const;

 private:
  std::filesystem::path path_;
};

}  // namespace weft::training
