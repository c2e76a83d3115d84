// `save_onnx` in a build without ONNX's protobuf definitions.
#include <weft/io/onnx.h>
#include <weft/tensor/error.h>

namespace weft::io {

void save_onnx(const std::filesystem::path& /*path*/, nn::Module& /*module*/,
               const Tensor& /*example*/, const OnnxOptions& /*options*/) {
  throw InputError(
      "this build of weft cannot export to ONNX; install ONNX's and protobuf's development files "
      "(libonnx-dev and libprotobuf-dev on Debian), and build it again with -Donnx=enabled");
}

}  // namespace weft::io
