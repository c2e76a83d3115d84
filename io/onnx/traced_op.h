// From a module's traces to an ONNX graph with a dynamic batch.
//
// A trace has concrete shapes, so the module is traced at several batch sizes, and the traces must
// have the same ops. A value that is equal in all of them is folded into a constant. A size that
// differs must be a·n + b for a batch of n, and the graph computes it from its input's shape.
#pragma once

#include <weft/io/onnx.h>

#include "autograd/engine/graph.h"
#include "io/onnx/writer.h"

namespace weft::io {

struct Conversion;

/// One node, as all the traces have it. What a form reads through this is either the same in all of
/// them or follows the batch; anything else is an error.
class TracedOp {
 public:
  using Name = OnnxWriter::Name;

  TracedOp(Conversion& conversion, std::size_t index) : conversion_(&conversion), index_(index) {}

  /// The node in the first trace.
  const Graph::Node& node() const;
  std::string_view name() const { return node().primitive->traits.name; }
  DType dtype() const { return node().meta.dtype(); }
  int ndim() const { return node().meta.ndim(); }

  std::size_t input_count() const { return node().inputs.size(); }
  TracedOp input(std::size_t index) const { return {*conversion_, node().inputs.at(index)}; }
  /// False for an input that was left out, such as a bias.
  bool defined() const { return node().varies || node().constant.defined(); }
  /// The result's name in the graph.
  Name value() const { return value(dtype()); }
  Name value(DType as) const;
  Name operator[](std::size_t index) const { return input(index).value(); }

  /// The result's size along `dim`, unless that depends on the batch.
  std::optional<std::int64_t> size_if_fixed(int dim) const;
  std::int64_t size(int dim) const;
  bool has_shape_of(const TracedOp& other) const;
  /// The result's shape, as a value in the graph.
  Name shape() const;

  // The numbers after "key=" in the primitive's `attributes`, or with no key all of them.

  std::vector<double> reals(std::string_view key) const;
  Shape integers(std::string_view key) const;
  std::int64_t integer(std::string_view key) const { return integers(key)[0]; }
  /// An integer that may follow the batch, as a value of shape [1].
  Name dynamic(std::string_view key) const;
  /// The primitive's result for another input, which shows what its attributes leave out.
  Tensor applied_to(const Tensor& x) const;

  OnnxWriter& writer() const;
  Name emit(const std::string& type, const std::vector<Name>& inputs,
            const OnnxWriter::Attributes& attributes = {}) const {
    return writer().node(type, inputs, attributes);
  }
  /// A scalar of the result's dtype.
  Name number(double value) const;
  /// A constant of i64.
  Name list(const Shape& values) const;

  /// "conv2d at FILE:LINE", for errors.
  std::string described() const;

 private:
  [[noreturn]] void refuse(const std::string& what) const;
  /// The values, one for each trace, as a·n + b.
  Name of_batch(const std::vector<std::int64_t>& values, const std::string& what) const;
  Name constant_of_batch() const;
  std::vector<std::int64_t> sizes(int dim) const;

  Conversion* conversion_;
  std::size_t index_;
};

/// Adds the op's ONNX nodes, and returns its result. forms.cpp has the table.
TracedOp::Name convert(const TracedOp& op);
/// Whether a fused primitive has no ONNX form of its own, and is traced through its twin.
bool converts_through_twin(const Primitive& primitive);

/// Adds the traced function, with its input and output. The first two traces are of batches whose
/// sizes differ by one.
void add_graph(OnnxWriter& writer, std::span<const Graph> traces, const OnnxOptions& options);

}  // namespace weft::io
