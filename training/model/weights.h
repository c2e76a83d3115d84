// How `--init`, `weft embed` and `weft eval` find and load an encoder's weights and metadata.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/io/safetensors.h>
#include <weft/nn/module.h>
#include <weft/training/settings.h>

#include <filesystem>
#include <map>
#include <optional>

namespace weft::training {

/// An encoder's architecture, and the inputs that it expects.
struct EncoderInfo {
  std::string model = {};
  std::string norm = "batch";
  Shape images = {};  ///< [any, channels, height, width]
  /// Its lists are empty if a published model lacks the file that gives them.
  datasets::PixelStatistics statistics = {};
  std::vector<double> value_range = {};
  bool rounds_to_bytes = false;           ///< as in `datasets::RangeChoice`
  std::vector<std::string> classes = {};  ///< of a classifier
  /// Where the architecture differs from the one that `model` names; see layouts.h.
  std::map<std::string, double> layout = {};
  datasets::Resizing resizing = {};
};

/// The encoder that is trained with these resolved settings, on images of that shape.
EncoderInfo info_of(const Settings& settings, const Shape& images,
                    const std::vector<double>& value_range, bool rounds_to_bytes);
/// What weft stores in a safetensors file, and `WeightsSource::info` reads.
io::Metadata metadata_of(const EncoderInfo& info);
/// Adds the layout and the resizing of the weights in `settings.init` to the options, unless they
/// are set. Throws an `InputError` if the settings name another model, or if neither they nor the
/// weights give the normalisation.
void take_architecture(Settings& settings, const EncoderInfo& info);

/// The file in which transformers saves a model's preprocessing.
constexpr const char* processor_file = "preprocessor_config.json";
/// Gives the weights of a transformers model the names and the layout of timm's.
NamedTensors from_transformers(const NamedTensors& stored);

/// The first key of a config.json that weft wrote, whose value is the format's version.
constexpr const char* timm_config_key = "weft_config_version";
/// A config.json with which timm loads these weights, unless timm has no such architecture.
std::optional<std::string> timm_config(const EncoderInfo& info, const NamedTensors& weights);

class WEFT_API WeightsSource {
 public:
  /// Takes a safetensors file, a Hugging Face model's folder, a checkpoint, or a run's folder. For
  /// a run that has not finished, it uses the newest intact checkpoint.
  explicit WeightsSource(const std::filesystem::path& given);

  /// The file, or the checkpoint's folder.
  const std::filesystem::path& path() const { return path_; }
  /// Comes from weft's metadata, or from the config files of timm or transformers. Other weights
  /// have none. An architecture or an option that weft lacks is an `InputError`.
  std::optional<EncoderInfo> info() const;
  /// The tensors of all shards. Those of transformers have timm's names.
  NamedTensors tensors() const;
  /// The "weight" and the "bias" of a linear classifier of that shape, if there is one.
  std::optional<NamedTensors> head(std::int64_t features, std::int64_t classes) const;
  /// A checksum, which shows whether the weights at a path have changed.
  std::string fingerprint() const;

 private:
  NamedTensors open() const;

  std::filesystem::path path_;
};

/// An encoder's weights, as weft, torchvision, timm or an SSL library saved them.
class Weights {
 public:
  explicit Weights(const WeightsSource& source);

  /// The kernel size of the convolution that has this name, under any prefix.
  std::optional<std::int64_t> kernel_side(const std::string& name) const;

  /// All the encoder's weights must be under one prefix, with only heads beside them; otherwise an
  /// `InputError` lists the names, and calls the encoder `model`. Position embeddings are resized
  /// bicubically, and a first layer for colour images is summed over its channels for grey ones.
  void load_into(nn::Module& encoder, const std::string& model, bool antialias = true) const;

 private:
  std::string prefix_for(const NamedTensors& expected) const;

  std::filesystem::path path_;
  NamedTensors tensors_;
};

}  // namespace weft::training
