// Trained models as ONNX files, as `weft export` writes them.
#pragma once

#include <weft/training/pretrained.h>

namespace weft::training {

/// Writes the model with `io::save_onnx`. The graph takes "images", f32 [batch, channels, height,
/// width] from 0 to 1, and normalises them. It gives "logits" if there is a head, and else
/// "features". The metadata has the classes and the preprocessing.
WEFT_API void save_onnx(const std::filesystem::path& file, Pretrained& model);

/// The flags of `weft export`.
struct ExportOptions {
  std::filesystem::path weights = {};
  std::filesystem::path out = {};
  PretrainedOptions pretrained = {};
  /// Leaves a classifier's head out.
  bool features = false;
};

/// `weft export`: loads the weights and saves them as ONNX. It replaces only a file that weft
/// exported.
WEFT_API void export_model(const ExportOptions& options);

}  // namespace weft::training
