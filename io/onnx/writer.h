// Builds an ONNX model, a node at a time. Only writer.cpp sees ONNX's protobuf classes.
#pragma once

#include <weft/io/safetensors.h>

#include <variant>

namespace weft::io {

/// How a file of weft's starts: with its IR version, 8, and the producer's name.
constexpr std::string_view onnx_signature = "\x08\x08\x12\x04weft";

/// Throws if so many bytes are too many for a protobuf message.
void check_onnx_size(std::int64_t bytes);

class OnnxWriter {
 public:
  /// The name of a value in the graph. Those that the writer chooses start with '/'.
  using Name = std::string;
  using Attributes = std::map<std::string, std::variant<std::int64_t, double, Shape, std::string>>;
  /// Each dimension's size, or the name of one that varies, which may be empty.
  using Sizes = std::vector<std::variant<std::int64_t, std::string>>;

  OnnxWriter();
  ~OnnxWriter();

  /// Adds a node, and returns the last of its outputs.
  Name node(const std::string& type, const std::vector<Name>& inputs,
            const Attributes& attributes = {}, int outputs = 1);
  Name cast(const Name& value, DType dtype);
  /// Adds an initializer, unless an equal one is there.
  Name constant(const Tensor& value);

  void input(const Name& name, DType dtype, const Sizes& sizes);
  void output(const Name& name, const Name& value, DType dtype, const Sizes& sizes);

  void save(const std::filesystem::path& path, const Metadata& metadata);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::io
