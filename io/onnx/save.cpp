// `save_onnx`: it checks the module, and traces it at the batch sizes that traced_op.h compares.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <cmath>

#include "autograd/distributed/sharding.h"
#include "io/json.h"
#include "io/onnx/traced_op.h"
#include "tensor/on_exit.h"

namespace weft::io {
namespace {

constexpr int format_version = 1;
/// The random samples that all batches are drawn from.
constexpr std::int64_t sample_count = 8;

void check_parameters(const nn::Module& module) {
  for (const auto& [name, parameter] : module.named_parameters()) {
    if (shard_spec_of(parameter) != nullptr)
      fail("'{}' is split over ranks; load the module's state_dict() into a whole one", name);
    if (parameter.dtype() != DType::f32)
      fail("'{}' is in {}; convert the module with to(DType::f32)", name, parameter.dtype());
  }
  std::int64_t bytes = 0;
  for (const Tensor& parameter : module.parameters()) bytes += meta_of(parameter).bytes();
  check_onnx_size(bytes);
}

void check_options(const Tensor& example, const OnnxOptions& options) {
  if (example.ndim() == 0) fail("the example needs a dimension for the batch, got a scalar");
  const auto is_taken = [](const std::string& name) { return name.empty() || name[0] == '/'; };
  if (options.input == options.output || is_taken(options.input) || is_taken(options.output))
    fail("the input and the output need two names that do not start with '/', got '{}' and '{}'",
         options.input, options.output);
  for (const std::vector<double>& values : {options.mean, options.deviation}) {
    if (values.empty()) continue;
    if (example.ndim() < 2 || (values.size() > 1 && std::ssize(values) != example.shape()[1]))
      fail("needs one mean and deviation, or one for each channel of {}, got {}", example.shape(),
           values);
  }
  const auto is_positive = [](double value) { return value > 0 && std::isfinite(value); };
  if (!std::ranges::all_of(options.deviation, is_positive) ||
      !std::ranges::all_of(options.mean, [](double value) { return std::isfinite(value); }))
    fail("needs a finite mean and a positive deviation, got {} and {}", options.mean,
         options.deviation);
}

Tensor normalized(Tensor x, const OnnxOptions& options) {
  const auto per_channel = [&](const std::vector<double>& values) {
    Shape shape(std::vector<int>(x.ndim(), 1));
    shape[1] = std::ssize(values);
    return tensor(values, shape).to(DType::f32).to(x.device());
  };
  if (!options.mean.empty()) x = x - per_channel(options.mean);
  return options.deviation.empty() ? x : x / per_channel(options.deviation);
}

/// A trace, the samples that it was made with, and the result for them.
struct Run {
  Graph graph;
  Tensor chosen;
  Tensor result;
};

/// Each size starts at another sample, so that a value which escapes the trace differs.
Run run_batch(const std::function<Tensor(const Tensor&)>& function, const Tensor& samples,
              std::int64_t size) {
  std::vector<std::int64_t> chosen(size);
  for (std::int64_t i = 0; i < size; ++i) chosen[i] = (size + i) % sample_count;
  Run run{.graph = {}, .chosen = tensor(chosen).to(samples.device()), .result = {}};
  try {
    run.graph = Graph::trace([&](Inputs in) { return run.result = function(in[0]); },
                             {index_select(samples, 0, run.chosen)}, converts_through_twin);
    if (!run.result.defined()) fail("the module returned an undefined tensor");
  } catch (const Error& error) {
    fail("on a batch of {}, {}", size, error.what());
  }
  return run;
}

/// A batch as large as costs little, to find more of the branches on its size.
std::int64_t large_batch(const Graph& of_one) {
  std::int64_t elements = 1;
  for (const Graph::Node& node : of_one.nodes) elements += node.varies ? node.meta.size() : 0;
  return std::min<std::int64_t>((1 << 26) / elements, 257);
}

/// Whether each sample has the same result in `run` as in the batch of all samples.
bool agrees_by_sample(const Run& run, const Run& all) {
  if (all.result.ndim() == 0 || all.result.shape()[0] != sample_count) return false;
  const auto flat = [](const Tensor& x) { return flatten(x).to(Device::cpu()).to(DType::f64); };
  const Tensor expected = flat(index_select(all.result, 0, run.chosen.to(all.result.device())));
  if (run.result.size() != expected.size() || expected.size() == 0) return false;
  return (max(abs(flat(run.result) - expected)) <= 1e-4 * max(abs(expected))).item<bool>();
}

/// The traces that the graph must match. A single sample or a large batch may take another path,
/// such as `squeeze` or a loop over chunks, if that changes no sample's result.
std::vector<Graph> traces_of(const std::function<Tensor(const Tensor&)>& function,
                             const Tensor& samples) {
  Run single = run_batch(function, samples, 1);
  std::vector<Run> runs;
  for (const std::int64_t size : Shape{2, 3, sample_count})
    runs.push_back(run_batch(function, samples, size));
  if (const std::int64_t large = large_batch(single.graph); large > sample_count)
    runs.push_back(run_batch(function, samples, large));
  runs.push_back(std::move(single));

  const auto agrees = [&](const Run& run) { return agrees_by_sample(run, runs[2]); };
  std::vector<Graph> traces(std::ranges::all_of(runs, agrees) ? 3 : runs.size());
  for (std::size_t i = 0; i < traces.size(); ++i) traces[i] = std::move(runs[i].graph);
  return traces;
}

/// From 0 to 1, or for integers 0 and 1.
Tensor samples_like(const Tensor& example, const nn::Module& module) {
  Shape shape = example.shape();
  shape[0] = sample_count;
  const Tensor samples = is_floating(example.dtype()) ? rand(shape) : round(rand(shape));
  const std::vector<Tensor> parameters = module.parameters();
  return samples.to(example.dtype()).to((parameters.empty() ? example : parameters[0]).device());
}

Metadata metadata_of(const Graph& trace, const OnnxOptions& options) {
  Metadata metadata = options.metadata;
  metadata["format_version"] = std::to_string(format_version);
  if (options.classes.empty()) return metadata;
  const Shape& shape = trace.nodes[trace.output].meta.shape();
  if (shape.size() < 2 || shape[1] != std::ssize(options.classes))
    fail("{} classes do not fit dimension 1 of a result of shape {}", options.classes.size(),
         shape);
  metadata["classes"] = nlohmann::json(options.classes)
                            .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return metadata;
}

}  // namespace

void save_onnx(const std::filesystem::path& path, nn::Module& module, const Tensor& example,
               const OnnxOptions& options) {
  std::vector<std::pair<nn::Module*, bool>> modes;
  for (nn::Module* one : module.modules()) modes.emplace_back(one, one->is_training());
  const OnExit restore([&] {
    for (const auto& [one, was_training] : modes) one->train(was_training);  // parents come first
  });
  module.eval();
  const NoGrad no_grad;
  const MixedPrecision in_f32(false);
  const SeedScope seed(0);  // the program's random sequence stays as it is
  try {
    check_options(example, options);
    check_parameters(module);
    const std::vector<Graph> traces =
        traces_of([&](const Tensor& x) { return module(normalized(x, options)); },
                  samples_like(example, module));
    OnnxWriter writer;
    add_graph(writer, traces, options);
    writer.save(path, metadata_of(traces[0], options));
  } catch (const Error& error) {
    fail<InputError>("cannot export to ONNX: {}", error.what());
  }
}

}  // namespace weft::io
