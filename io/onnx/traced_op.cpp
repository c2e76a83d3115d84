#include "io/onnx/traced_op.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <charconv>
#include <cmath>

namespace weft::io {

using Name = OnnxWriter::Name;

struct Conversion {
  OnnxWriter& writer;
  std::span<const Graph> traces;
  std::vector<bool> is_folded = {};  ///< for each node: whether it is one constant in all traces
  std::vector<Name> names = {};      ///< for each node, or empty until it has been added
  Name batch_size = {};              ///< likewise

  /// What `read` gives for a node in each trace.
  auto across(std::size_t index, const auto& read) const {
    std::vector<decltype(read(traces[0].nodes[0]))> all;
    for (const Graph& trace : traces) all.push_back(read(trace.nodes[index]));
    return all;
  }
};

namespace {

bool are_equal(const auto& a, const auto& b) { return a == b; }

bool are_equal(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  const Array& x = array_of(a);
  const Array& y = array_of(b);
  if (x.data() == y.data() && x.strides() == y.strides()) return true;
  std::array<std::string, 2> bytes{std::string(x.bytes(), 0), std::string(y.bytes(), 0)};
  x.to_host(bytes[0].data());
  y.to_host(bytes[1].data());
  return bytes[0] == bytes[1];
}

bool are_all_equal(const auto& values) {
  return std::ranges::all_of(values, [&](const auto& one) { return are_equal(one, values[0]); });
}

std::int64_t batch_of(const Graph& trace) { return trace.signature[0].shape()[0]; }

std::vector<double> numbers_in(const Primitive& primitive, std::string_view key) {
  std::string text = " " + primitive.attributes();
  if (!key.empty()) {
    const std::size_t at = text.find(fmt::format(" {}=", key));
    if (at == std::string::npos) fail("{}: has no attribute '{}'", primitive.traits.name, key);
    text.erase(0, at + key.size() + 2);
    text = text.substr(0, text.find(text.starts_with('[') ? ']' : ','));
  }
  if (text == "true" || text == "false") return {text == "true" ? 1.0 : 0.0};
  std::vector<double> numbers;
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
    double number = 0;
    const auto [after, error] = std::from_chars(at, end, number);
    if (error != std::errc()) continue;
    numbers.push_back(number);
    at = after - 1;
  }
  return numbers;
}

std::string describe(const Graph::Node& node) {
  if (node.primitive)
    return fmt::format("{} at {}", node.primitive->traits.name, to_string(node.where));
  return fmt::format("a constant of shape {}", node.meta.shape());
}

/// Throws unless the two traces apply the same ops to the same values.
void check_same_ops(const Graph& a, const Graph& b) {
  const auto kind = [](const Graph::Node& node) {
    return std::tuple(std::string_view(node.primitive ? node.primitive->traits.name : ""),
                      node.primitive && is_custom(*node.primitive), node.meta.dtype(),
                      node.meta.ndim(), node.inputs);
  };
  const auto [in_a, in_b] = std::ranges::mismatch(a.nodes, b.nodes, {}, kind, kind);
  if (in_a == a.nodes.end() && in_b == b.nodes.end() && a.output == b.output) return;
  const auto op_from = [](const Graph& trace, auto at) {
    at = std::find_if(at, trace.nodes.end(), [](const auto& node) { return node.primitive; });
    return at == trace.nodes.end() ? "its result" : describe(*at);
  };
  fail(
      "the module's ops depend on the batch size: a batch of {} comes to {}, and one of {} to {}; "
      "use ops on the whole batch in place of a loop or a branch",
      batch_of(a), op_from(a, in_a), batch_of(b), op_from(b, in_b));
}

/// The nodes that the graph must compute.
std::vector<bool> find_needed(const Conversion& conversion) {
  const Graph& first = conversion.traces[0];
  std::vector<bool> is_needed(first.nodes.size());
  is_needed[first.output] = true;
  for (std::size_t index = first.output; index > 0; --index) {
    if (conversion.is_folded[index]) is_needed[index] = false;
    if (!is_needed[index]) continue;
    for (const std::size_t input : first.nodes[index].inputs) is_needed[input] = true;
  }
  return is_needed;
}

OnnxWriter::Sizes declared_sizes(const Conversion& conversion, std::size_t index) {
  OnnxWriter::Sizes all;
  for (int dim = 0; dim < conversion.traces[0].nodes[index].meta.ndim(); ++dim) {
    const auto sizes =
        conversion.across(index, [&](const Graph::Node& node) { return node.meta.shape()[dim]; });
    if (are_all_equal(sizes)) {
      all.emplace_back(sizes[0]);
    } else {
      all.emplace_back(std::ranges::equal(sizes, conversion.traces, {}, {}, batch_of) ? "batch"
                                                                                      : "");
    }
  }
  return all;
}

}  // namespace

const Graph::Node& TracedOp::node() const { return conversion_->traces[0].nodes[index_]; }
OnnxWriter& TracedOp::writer() const { return conversion_->writer; }
std::string TracedOp::described() const { return describe(node()); }

void TracedOp::refuse(const std::string& what) const {
  fail(
      "{} depends on the batch through its {}, in a way that ONNX export cannot follow; only sizes "
      "and whole numbers of the form a·n + b may change with a batch of n",
      described(), what);
}

Name TracedOp::value(DType as) const {
  if (dtype() == DType::bf16)
    fail("{} is in bf16; compute in f32, with no MixedPrecision inside the module", described());
  Name& name = conversion_->names[index_];
  if (conversion_->is_folded[index_]) return writer().constant(node().constant.to(as));
  if (name.empty()) name = node().primitive ? convert(*this) : constant_of_batch();
  return as == dtype() ? name : writer().cast(name, as);
}

std::vector<std::int64_t> TracedOp::sizes(int dim) const {
  return conversion_->across(index_, [&](const Graph::Node& at) { return at.meta.shape()[dim]; });
}

std::optional<std::int64_t> TracedOp::size_if_fixed(int dim) const {
  const std::vector<std::int64_t> all = sizes(dim);
  return are_all_equal(all) ? std::optional(all[0]) : std::nullopt;
}

std::int64_t TracedOp::size(int dim) const {
  if (!size_if_fixed(dim)) refuse("shape");
  return *size_if_fixed(dim);
}

bool TracedOp::has_shape_of(const TracedOp& other) const {
  return std::ranges::all_of(conversion_->traces, [&](const Graph& trace) {
    return trace.nodes[index_].meta.shape() == trace.nodes[other.index_].meta.shape();
  });
}

Name TracedOp::shape() const {
  const auto shapes =
      conversion_->across(index_, [](const Graph::Node& at) { return at.meta.shape(); });
  if (are_all_equal(shapes)) return list(shapes[0]);
  std::vector<Name> parts(ndim());
  for (int dim = 0; dim < ndim(); ++dim) parts[dim] = of_batch(sizes(dim), "shape");
  return emit("Concat", parts, {{"axis", 0}});
}

std::vector<double> TracedOp::reals(std::string_view key) const {
  const auto all = conversion_->across(
      index_, [&](const Graph::Node& at) { return numbers_in(*at.primitive, key); });
  if (!are_all_equal(all)) refuse("attributes");
  return all[0];
}

Shape TracedOp::integers(std::string_view key) const {
  const std::vector<double> numbers = reals(key);
  return std::vector<std::int64_t>(numbers.begin(), numbers.end());
}

Name TracedOp::dynamic(std::string_view key) const {
  const auto read = [&](const Graph::Node& at) {
    return static_cast<std::int64_t>(numbers_in(*at.primitive, key).at(0));
  };
  return of_batch(conversion_->across(index_, read), "attributes");
}

Tensor TracedOp::applied_to(const Tensor& x) const {
  const auto results = conversion_->across(index_, [&](const Graph::Node& at) {
    return apply(at.primitive, at.where, {&x, 1});
  });
  if (!are_all_equal(results)) refuse("attributes");
  return results[0];
}

Name TracedOp::number(double value) const { return writer().constant(full({}, value, {dtype()})); }

Name TracedOp::list(const Shape& values) const {
  return writer().constant(tensor(std::vector(values.begin(), values.end())));
}

Name TracedOp::of_batch(const std::vector<std::int64_t>& values, const std::string& what) const {
  const std::int64_t slope = values[1] - values[0];
  const std::int64_t offset = values[0] - slope * batch_of(conversion_->traces[0]);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != slope * batch_of(conversion_->traces[i]) + offset) refuse(what);
  }
  if (slope == 0) return list({offset});
  Name& batch = conversion_->batch_size;
  if (batch.empty()) batch = emit("Shape", {conversion_->names[0]}, {{"end", 1}});
  const Name scaled = slope == 1 ? batch : emit("Mul", {batch, list({slope})});
  return offset == 0 ? scaled : emit("Add", {scaled, list({offset})});
}

/// A constant that repeats one slice for each sample, as `zeros({n, 4})` does, or one that counts,
/// as the divisor of a mean over the batch does.
Name TracedOp::constant_of_batch() const {
  const auto units = conversion_->across(index_, [&](const Graph::Node& at) {
    Tensor unit = at.constant;
    if (unit.size() == 0) refuse("shape");
    for (int dim = 0; dim < ndim(); ++dim) {
      if (!size_if_fixed(dim)) unit = slice(unit, dim, 0, 1);
    }
    if (!are_equal(broadcast_to(unit, at.meta.shape()), at.constant)) refuse("values");
    return unit;
  });
  if (are_all_equal(units)) return emit("Expand", {writer().constant(units[0]), shape()});
  std::vector<std::int64_t> counts;
  for (const Tensor& unit : units) {
    counts.push_back(select(flatten(unit), 0, 0).item<std::int64_t>());
    if (!all(equal(unit, counts.back())).item<bool>()) refuse("values");
  }
  const Name count = writer().cast(emit("Squeeze", {of_batch(counts, "values")}), dtype());
  return ndim() == 0 ? count : emit("Expand", {count, shape()});
}

void add_graph(OnnxWriter& writer, std::span<const Graph> traces, const OnnxOptions& options) {
  const Graph& first = traces[0];
  for (const Graph& other : traces.subspan(1)) check_same_ops(first, other);
  Conversion conversion{writer, traces};
  for (std::size_t index = 0; const Graph::Node& node : first.nodes) {
    const auto values =
        conversion.across(index++, [](const Graph::Node& at) { return at.constant; });
    const auto is_folded = [&](std::size_t input) -> bool { return conversion.is_folded[input]; };
    conversion.is_folded.push_back(!node.varies && std::ranges::all_of(node.inputs, is_folded) &&
                                   are_all_equal(values));
  }
  conversion.names.resize(first.nodes.size());
  conversion.names[0] = options.input;
  writer.input(options.input, first.signature[0].dtype(), declared_sizes(conversion, 0));

  // In the order of the trace, since recursing from the output could overflow the stack.
  const std::vector<bool> is_needed = find_needed(conversion);
  for (std::size_t index = 0; index < first.nodes.size(); ++index) {
    if (is_needed[index] && first.nodes[index].primitive) TracedOp(conversion, index).value();
  }
  const TracedOp result(conversion, first.output);
  writer.output(options.output, result.value(), result.dtype(),
                declared_sizes(conversion, first.output));
}

}  // namespace weft::io
