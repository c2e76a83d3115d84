// Exporting a module to ONNX, which ONNX Runtime, TensorRT, OpenVINO and others run.
#pragma once

#include <weft/io/safetensors.h>
#include <weft/nn/module.h>

namespace weft::io {

/// The options of `save_onnx`.
struct OnnxOptions {
  /// The names of the graph's input and output.
  std::string input = "input";
  std::string output = "output";
  /// The graph first subtracts the mean and divides by the standard deviation. Each has a value for
  /// every channel, which is dimension 1, or one for all, or none.
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  /// The names of the outputs along dimension 1. The metadata has them as a JSON list, "classes".
  std::vector<std::string> classes = {};
  Metadata metadata = {};
};

/// Writes what `module` computes in evaluation mode, atomically, with opset 17. The input has the
/// dtype and shape of `example`, but any size along dimension 0, the batch. The module is traced at
/// several batch sizes, and left as it was. It must be in f32, and may be on any device.
///
/// It throws, and writes nothing, if an op has no ONNX form, if the module branches on its input's
/// values, or if the file would exceed 2 GiB.
WEFT_API void save_onnx(const std::filesystem::path& path, nn::Module& module,
                        const Tensor& example, const OnnxOptions& options = {});

}  // namespace weft::io
