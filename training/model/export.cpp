// `weft export`.
#include <weft/autograd/factories.h>
#include <weft/io/onnx.h>
#include <weft/training/export.h>

#include "io/files.h"
#include "io/onnx/writer.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/run/progress.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

/// What a program needs in order to prepare images as weft does. Lists are JSON.
io::Metadata onnx_metadata(const Pretrained& model) {
  const Preprocessing& input = model.preprocessing;
  const auto list = [](const auto& values) { return fmt::format("[{}]", fmt::join(values, ", ")); };
  io::Metadata metadata{
      {"model", model.model},
      {"input_shape", list(Shape{input.shape[1], input.shape[2], input.shape[3]})},
      {"resize", input.resizing.squash ? "squash" : "cover"},
      {"crop_fraction", fmt::format("{}", input.resizing.crop_fraction)},
      {"interpolation",
       input.resizing.interpolation == Interpolation::bicubic ? "bicubic" : "bilinear"},
      {"mean", list(input.statistics.mean)},
      {"deviation", list(input.statistics.deviation)}};
  if (!input.value_range.empty()) metadata["value_range"] = list(input.value_range);
  return metadata;
}

void check_out(const ExportOptions& options) {
  std::error_code error;
  if (options.out.extension() != ".onnx" || fs::is_directory(options.out, error))
    fail<InputError>("--out is '{}'; give a file whose name ends in .onnx",
                     io::printable(options.out.string()));
  const bool is_earlier = io::first_bytes(options.out, 64).starts_with(io::onnx_signature);
  io::check_output({"--out", options.out, "an ONNX file that weft exported", is_earlier},
                   {options.weights});
  io::check_writable("--out", options.out);
}

}  // namespace

void save_onnx(const fs::path& file, Pretrained& model) {
  const Shape& shape = model.preprocessing.shape;
  if (shape.size() != 4)
    fail("save_onnx: the preprocessing needs a shape [any, channels, height, width], got {}",
         shape);
  io::save_onnx(file, model, zeros({1, shape[1], shape[2], shape[3]}),
                {.input = "images",
                 .output = model.head ? "logits" : "features",
                 .classes = model.head ? model.classes : std::vector<std::string>(),
                 .metadata = onnx_metadata(model)});
}

void export_model(const ExportOptions& options) {
  check_out(options);
  Pretrained model = load_pretrained(options.weights, options.pretrained);
  if (options.features) model.head.reset();
  const Shape& shape = model.preprocessing.shape;
  put(stdout, "Tracing '{}' at {} × {}\n", model.model, shape[3], shape[2]);
  std::error_code error;  // writing the file reports a folder that is still missing
  fs::create_directories(options.out.parent_path(), error);
  save_onnx(options.out, model);
  put(stdout, "Wrote {} ({:.1f} MB): images [batch, {}, {}, {}] from 0 to 1, to {} [batch, {}]\n",
      io::printable(options.out.string()), static_cast<double>(fs::file_size(options.out)) / 1e6,
      shape[1], shape[2], shape[3], model.head ? "logits" : "features",
      model.head ? model.head->weight.shape()[0] : model.features);
}

}  // namespace weft::training
