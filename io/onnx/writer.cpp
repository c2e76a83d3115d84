#include "io/onnx/writer.h"

#define ONNX_ML 1
#include <onnx/onnx_pb.h>
#include <weft/tensor/version.h>

#include <bit>

#include "autograd/engine/tape.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::io {
namespace {

static_assert(std::endian::native == std::endian::little, "as ONNX's raw data is");

onnx::TensorProto::DataType type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return onnx::TensorProto::FLOAT;
    case DType::f64: return onnx::TensorProto::DOUBLE;
    case DType::i64: return onnx::TensorProto::INT64;
    case DType::u8: return onnx::TensorProto::UINT8;
    case DType::boolean: return onnx::TensorProto::BOOL;
    default: return onnx::TensorProto::BFLOAT16;
  }
}

void set(onnx::AttributeProto& attribute, const OnnxWriter::Attributes::mapped_type& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(static_cast<float>(*real));
  } else if (const auto* list = std::get_if<Shape>(&value)) {
    attribute.set_type(onnx::AttributeProto::INTS);
    attribute.mutable_ints()->Add(list->begin(), list->end());
  } else {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(std::get<std::string>(value));
  }
}

void declare(onnx::ValueInfoProto& value, const std::string& name, DType dtype,
             const OnnxWriter::Sizes& sizes) {
  value.set_name(name);
  onnx::TypeProto::Tensor& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(type_of(dtype));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& size : sizes) {
    onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (const auto* fixed = std::get_if<std::int64_t>(&size)) {
      dimension.set_dim_value(*fixed);
    } else if (!std::get<std::string>(size).empty()) {
      dimension.set_dim_param(std::get<std::string>(size));
    }
  }
}

}  // namespace

void check_onnx_size(std::int64_t bytes) {
  if (bytes <= std::numeric_limits<std::int32_t>::max()) return;
  fail<InputError>(
      "an ONNX file holds less than 2 GiB, and this model takes {:.1f} GiB or more; export a "
      "smaller one, which `weft train --teacher` can distil from it",
      static_cast<double>(bytes) / (1 << 30));
}

struct OnnxWriter::State {
  onnx::ModelProto model;
  onnx::GraphProto& graph = *model.mutable_graph();
  /// The initializers, by their dtype and shape, and the bytes that `graph` holds.
  std::map<std::pair<std::string, std::string_view>, Name> constants;
  std::int64_t bytes = 0;
};

OnnxWriter::OnnxWriter() : state_(std::make_unique<State>()) {}
OnnxWriter::~OnnxWriter() = default;

OnnxWriter::Name OnnxWriter::node(const std::string& type, const std::vector<Name>& inputs,
                                  const Attributes& attributes, int outputs) {
  onnx::NodeProto& node = *state_->graph.add_node();
  node.set_op_type(type);
  node.set_name(fmt::format("/{}_{}", type, state_->graph.node_size()));
  for (const Name& input : inputs) node.add_input(input);
  for (int i = 0; i < outputs; ++i) node.add_output(fmt::format("{}:{}", node.name(), i));
  for (const auto& [name, value] : attributes) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    set(attribute, value);
  }
  return node.output(outputs - 1);
}

OnnxWriter::Name OnnxWriter::cast(const Name& value, DType dtype) {
  return node("Cast", {value}, {{"to", std::int64_t{type_of(dtype)}}});
}

OnnxWriter::Name OnnxWriter::constant(const Tensor& value) {
  const Array& array = array_of(value);
  check_onnx_size(array.bytes());
  std::string bytes(array.bytes(), 0);
  array.to_host(bytes.data());
  const std::string kind = fmt::format("{} {}", array.dtype(), array.shape());
  if (const auto found = state_->constants.find({kind, bytes}); found != state_->constants.end())
    return found->second;
  check_onnx_size(state_->bytes += array.bytes());

  onnx::TensorProto& stored = *state_->graph.add_initializer();
  stored.set_name(fmt::format("/constant_{}", state_->graph.initializer_size()));
  stored.set_data_type(type_of(array.dtype()));
  stored.mutable_dims()->Add(array.shape().begin(), array.shape().end());
  stored.set_raw_data(std::move(bytes));
  return state_->constants[{kind, stored.raw_data()}] = stored.name();
}

void OnnxWriter::input(const Name& name, DType dtype, const Sizes& sizes) {
  declare(*state_->graph.add_input(), name, dtype, sizes);
}

void OnnxWriter::output(const Name& name, const Name& value, DType dtype, const Sizes& sizes) {
  node("Identity", {value});
  state_->graph.mutable_node()->rbegin()->set_output(0, name);
  declare(*state_->graph.add_output(), name, dtype, sizes);
}

void OnnxWriter::save(const std::filesystem::path& path, const Metadata& metadata) {
  onnx::ModelProto& model = state_->model;
  model.set_ir_version(8);
  model.set_producer_name("weft");
  model.set_producer_version(version());
  model.add_opset_import()->set_version(17);
  state_->graph.set_name("weft");
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  check_onnx_size(static_cast<std::int64_t>(model.ByteSizeLong()));
  write_atomically(path, model.SerializeAsString());
}

}  // namespace weft::io
