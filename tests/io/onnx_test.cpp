// ONNX export. Each file passes ONNX's checker and its shape inference, and an interpreter gets the
// module's results from it, at batch sizes that were traced and that were not.
#include "optional_libraries.h"
#include "tests/autograd/op_table.h"

#if WEFT_HAS_ONNX
// clang-format off
#include "tests/io/onnx_interpreter.h"  // which configures ONNX's headers
#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>
// clang-format on
#endif

namespace weft::test {

#if WEFT_HAS_ONNX
namespace {

using Forward = std::function<Tensor(const Tensor&)>;

onnx::ModelProto checked_file(const std::string& path) {
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(read_file(path)));
  onnx::checker::check_model(model);
  onnx::ModelProto inferred = model;
  onnx::shape_inference::InferShapes(inferred, onnx::OpSchemaRegistry::Instance(),
                                     {/*check_type_val=*/true, /*strict_mode_val=*/1});
  return model;
}

/// With WEFT_TEST_ONNX_FOLDER, the file stays there with the inputs and results, for ONNX Runtime.
onnx::ModelProto check_export(const std::string& name, nn::Module& module, Shape shape,
                              const std::vector<std::int64_t>& batches = {1, 2, 5}) {
  CAPTURE(name);
  const TemporaryFolder here;
  const char* kept = std::getenv("WEFT_TEST_ONNX_FOLDER");
  const std::string stem = std::filesystem::path(kept != nullptr ? kept : here.path()) / name;
  io::save_onnx(stem + ".onnx", module, zeros(shape));
  onnx::ModelProto model = checked_file(stem + ".onnx");
  module.eval();
  const NoGrad no_grad;
  NamedTensors cases;
  for (const std::int64_t batch : batches) {
    shape[0] = batch;
    const Tensor x = rand(shape);
    const Tensor expected = module(x).to(Device::cpu());
    const Tensor found = interpreter::run(model.graph(), x.to(Device::cpu()));
    CHECK(found.dtype() == expected.dtype());
    CHECK(gap(found, expected) < 1e-5);
    cases.add("input" + std::to_string(batch), x);
    cases.add("output" + std::to_string(batch), expected);
  }
  if (kept != nullptr) io::save_safetensors(stem + ".safetensors", cases);
  return model;
}

onnx::ModelProto check_export(const std::string& name, const Forward& forward,
                              const std::vector<std::int64_t>& batches = {1, 2, 5}) {
  nn::Lambda module(forward);
  return check_export(name, module, {1, 2, 6, 7}, batches);
}

/// Also checks that nothing is written.
std::string refusal_of(nn::Module& module, const io::OnnxOptions& options = {}) {
  const TemporaryFolder here;
  std::string message = error_of([&] {
    io::save_onnx(here / "model.onnx", module, zeros({1, 4}), options);
  });
  CHECK(std::filesystem::is_empty(here.path()));
  return message;
}

std::string refusal_of(const Forward& forward) {
  nn::Lambda module(forward);
  return refusal_of(module);
}

std::multiset<std::string> operators_in(const onnx::ModelProto& model) {
  std::multiset<std::string> all;
  for (const onnx::NodeProto& node : model.graph().node()) all.insert(node.op_type());
  return all;
}

/// Moves the biases and running statistics off their initial values, which would hide mistakes.
template <class Module>
Module perturbed(Module module) {
  module.to(device());
  for (const NamedTensors& members : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& [name, value] : members) {
      if (value.ndim() == 1) assign(value, value + 0.5 * rand(value.shape()));
    }
  }
  return module;
}

}  // namespace

TEST_CASE("every row of the op table exports, or is refused by name") {
  // By a row's name, or by what comes before its first space.
  const std::map<std::string, std::string> refused{
      {"diagonal", "diagonal at"},
      {"diag_embed", "diag_embed at"},
      {"standardize", "batch's statistics"},
      {"atan2", "atan2 at"},
      {"floor_divide", "floor_divide at"},
      {"trunc_divide", "trunc_divide at"},
      {"remainder", "remainder at"},
      {"fmod", "fmod at"},
      {"bit", "bitwise_"},
      {"shifts", "_shift at"},
      {"slice_scatter", "slice_scatter at"},
      {"select_scatter", "slice_scatter at"},
      {"set_slice", "slice_scatter at"},
      {"scatter", "scatter at"},
      {"scatter_reduce,", "no ONNX form"},
      {"index_put", "scatter at"},
      {"fold", "fold at"},
      {"nonzero", "nonzero takes the elements"},
      {"masked_select", "masked_select takes the elements"},
      {"unique", "unique takes the elements"},
      {"index by a mask", "nonzero takes the elements"},
      {"einsum with a diagonal", "diagonal at"},
      {"grid_sample, bilinear with reflection", "remainder at"},
      {"grid_sample, bicubic with reflection", "remainder at"},
      {"linalg", "no ONNX form"},
      {"fft", "no ONNX form"}};
  const NamedTensors fixtures = fixture("ops");
  for (const auto& row : table) {
    const std::string& name = row.first;
    // These make a layer or a loss, and write variables.
    if (loss_rows.contains(name) || name.starts_with("batch_norm")) continue;
    const NamedTensors stored = under(fixtures, name + "/plain/");
    const auto forward = [&](const Tensor& x) {
      std::vector<Tensor> inputs;
      while (stored.contains("input" + std::to_string(inputs.size()))) {
        Tensor given = stored.at("input" + std::to_string(inputs.size()));
        if (is_floating(given.dtype())) given = given.to(DType::f32);
        inputs.push_back(where(sum(x) >= 0, given, 0));  // so that it is not folded
      }
      return row.second(inputs);
    };
    CAPTURE(name);
    const std::string key = refused.contains(name) ? name : name.substr(0, name.find(' '));
    if (refused.contains(key)) {
      CHECK(refusal_of(forward) == has(refused.at(key)));
    } else if (name == "embedding") {
      nn::Embedding embedding = placed(nn::Embedding(4, 3));
      check_export(name, [&](const Tensor& x) { return embedding((x * 4).to(DType::i64)); });
    } else {
      check_export(name, forward, {2});
    }
  }
}

TEST_CASE("ResNets and ViTs export with ONNX's own layers, and their weights folded") {
  manual_seed(0);
  const nn::ResNetLayout layout{.blocks = {1, 1}, .bottleneck = true, .width = 4};
  nn::ResNet resnet = perturbed(nn::ResNet(layout, {.classes = 5}));
  const auto in_resnet = operators_in(check_export("resnet", resnet, {1, 3, 33, 40}));
  nn::Sequential grouped = perturbed(nn::small_encoder(1, {40, 48}, nn::Norm::group));
  check_export("small with group norm", grouped, {1, 1, 40, 48});
  nn::ViT vit = perturbed(nn::ViT({.width = 8, .depth = 2, .heads = 2},
                                  {.classes = 5, .size = 8, .patch = 2, .any_size = true}));
  const auto in_vit = operators_in(check_export("vit", vit, {1, 3, 8, 8}));
  check_export("vit with resized positions and blocks of queries", vit, {1, 3, 34, 32}, {1, 4});
  nn::ViT dinov2 = perturbed(nn::ViT(
      {.width = 8, .depth = 2, .heads = 2, .swiglu = true, .layer_scale = 0.5, .registers = 2},
      {.classes = 0, .size = 8, .patch = 2}));
  check_export("vit with registers, LayerScale and SwiGLU", dinov2, {1, 3, 8, 8});

  if (tests_a_gpu()) return;  // a backend without fused kernels gives the ops of their twins
  CHECK(in_resnet.count("Conv") == 9);
  CHECK(in_resnet.count("BatchNormalization") == 9);
  CHECK(in_resnet.count("MaxPool") + in_resnet.count("Gemm") == 2);
  CHECK(in_resnet.count("Transpose") + in_resnet.count("Cast") == 0);
  CHECK(in_vit.count("LayerNormalization") == 5);
  CHECK(in_vit.count("Softmax") == 2);
}

TEST_CASE("pooling exports at sizes that its windows do and do not divide") {
  CHECK(operators_in(check_export("even pools", [](const Tensor& x) {
          return adaptive_avg_pool2d(avg_pool2d(x, {3, 2}, {.stride = {1, 2}}), 1);
        })).count("AveragePool") == 4);
  check_export("uneven pools", [](const Tensor& x) {
    return adaptive_avg_pool2d(x, {4, 3}) + adaptive_max_pool2d(-x, {4, 3});
  });
  check_export("overhanging windows", [](const Tensor& x) {
    return max_pool2d(-x, {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true});
  });
}

TEST_CASE("recurrent layers export as their plain ops") {
  nn::Sequential model =
      placed(nn::Sequential{nn::LSTM(3, 4, {.bidirectional = true}), nn::GRU(8, 2)});
  CHECK(operators_in(check_export("recurrent", model, {2, 5, 3})).count("Tanh") == 25);
}

TEST_CASE("sizes and counts that follow the batch are computed from the input's shape") {
  const auto n = [](const Tensor& x) { return x.shape()[0]; };
  check_export("batch mean", [](const Tensor& x) { return x - mean(x, 0); });
  check_export("batch variance", [](const Tensor& x) { return var(x); }, {2, 5});
  check_export("padding", [](const Tensor& x) { return pad(x, -1, 0, 2, {.value = 3}); });
  check_export("filled with the batch size", [&](const Tensor& x) {
    return cat({flatten(x, 1), full({n(x), 2}, 2.0 * n(x) - 1)}, 1);
  });
  check_export("two views in one batch", [&](const Tensor& x) {
    const Tensor both = tanh(cat({x, flip(x, -1)}));
    return slice(both, 0, 0, n(x)) - slice(both, 0, n(x), 2 * n(x));
  });
  check_export("pairs of samples", [&](const Tensor& x) {
    const Tensor rows = flatten(x, 1);
    return reshape(matmul(rows, transpose(rows, 0, 1)), {n(x), 1, n(x)});
  });
  check_export("bytes and masks", [](const Tensor& x) {
    return where(max(x > 0.5, 1, {.keepdims = true}), (x * 400 - 50).to(DType::u8), 7) + 1;
  });
}

TEST_CASE("a single sample or a large batch may take another path to the same results") {
  check_export("squeeze", [](const Tensor& x) { return squeeze(adaptive_avg_pool2d(x, 1)); },
               {2, 5});
  check_export("chunks",
               [](const Tensor& x) {
                 std::vector<Tensor> parts = split(x, 16);
                 for (Tensor& part : parts) part = exp(part);
                 return cat(parts);
               },
               {1, 40});
}

TEST_CASE("a dependence on the batch that a graph cannot express is refused") {
  const auto n = [](const Tensor& x) { return x.shape()[0]; };
  CHECK(refusal_of([&](const Tensor& x) { return n(x) == 1 ? exp(x) : tanh(x); }) ==
        has("a batch of 2 comes to tanh at", "one of 1 to exp at", "onnx_test.cpp"));
  CHECK(refusal_of([&](const Tensor& x) { return n(x) > 100 ? -x : x; }) == has("negate at"));
  CHECK(refusal_of([](const Tensor& x) { return add_all(split(x, 1)); }) == has("loop"));
  CHECK(refusal_of([&](const Tensor& x) { return x / std::sqrt(n(x)); }) == has("its values"));
  CHECK(refusal_of([&](const Tensor& x) { return x * std::min<std::int64_t>(n(x), 8); }) ==
        has("its values"));
  CHECK(refusal_of([&](const Tensor& x) { return matmul(eye(n(x)), x); }) == has("its values"));
  CHECK(refusal_of([&](const Tensor& x) { return slice(x, 0, 0, n(x) / 2); }) == has("slice at"));
  CHECK(refusal_of([&](const Tensor& x) { return leaky_relu(x - 1, 1.0 / n(x)); }) ==
        has("leaky_relu at", "its attributes"));
  CHECK(refusal_of([](const Tensor& x) { return reshape(x, {1, 4}); }) == has("a batch of 2"));
}

TEST_CASE("values that leave the ops, random draws, state and custom ops are refused") {
  CHECK(refusal_of([](const Tensor& x) { return max(x).item<double>() > 2 ? -x : x; }) ==
        has("item()", "max at", "where()"));
  CHECK(refusal_of([](const Tensor& x) { return Readback(x).get(); }) == has("Readback"));
  CHECK(refusal_of([](const Tensor& x) { return variable(x); }) == has("variable()", "the input"));
  CHECK(refusal_of([](const Tensor& x) { return dropout(x, 1e-9); }) == has("rand has no ONNX"));
  const Tensor last = variable(zeros({}));
  CHECK(refusal_of([&](const Tensor& x) {
          assign(last, sum(x));
          return x;
        }) == has("is written"));
  CHECK(last.item<double>() == 0);
  for (const std::string name : {"mine", "relu"}) {
    CHECK(refusal_of([&](const Tensor& x) {
            return custom_op(
                name, {x}, [](In in) { return -in[0]; }, nullptr);
          }) == has("custom op " + name + " at", "no ONNX form"));
  }
  const Tensor gain = full({}, 3);
  check_export("a weight read on the host",
               [&](const Tensor& x) { return x * gain.item<double>(); });
}

TEST_CASE("export uses evaluation mode and f32, and leaves the module and the seed as they were") {
  nn::Sequential model =
      perturbed(nn::Sequential{nn::Linear(4, 3), nn::BatchNorm(3), nn::Dropout(0.5)});
  model[0].eval();
  const NamedTensors before = model.state_dict();
  const TemporaryFolder here;
  manual_seed(1);
  const Tensor x = rand({5, 4});
  manual_seed(1);
  {
    const MixedPrecision precision;
    io::save_onnx(here / "model.onnx", model, x);
  }
  CHECK(refusal_of(model, {.classes = {"one"}}) == has("1 classes", "[2, 3]"));
  CHECK(values(rand({5, 4})) == values(x));
  CHECK((model.is_training() && !model[0].is_training() && model[1].is_training()));
  CHECK(gap(model.state_dict(), before) == 0);
  model.eval();
  CHECK(gap(interpreter::run(checked_file(here / "model.onnx").graph(), x.to(Device::cpu())),
            model(x)) < 1e-5);

  model.to(DType::bf16);
  CHECK(refusal_of(model) == has("'0.weight' is in bf16", "to(DType::f32)"));
  CHECK(refusal_of([](const Tensor& y) { return exp(y.to(DType::bf16)).to(DType::f32); }) ==
        has("is in bf16"));
}

TEST_CASE("the file has the names, the normalisation, the classes and each weight once") {
  nn::Linear layer = placed(nn::Linear(2, 2));
  nn::Lambda twice([&](const Tensor& x) { return layer(layer(x)); });
  const TemporaryFolder here;
  io::save_onnx(here / "model.onnx", twice, zeros({0, 2}),
                {.input = "rows",
                 .output = "logits",
                 .mean = {0.25, 0.5},
                 .deviation = {2},
                 .classes = {"a \"cat\"", "é"},
                 .metadata = {{"author", "me"}}});
  const onnx::ModelProto model = checked_file(here / "model.onnx");
  CHECK(model.opset_import(0).version() == 17);
  CHECK(model.graph().initializer_size() == 4);
  CHECK(model.graph().input(0).name() == "rows");
  CHECK(model.graph().output(0).name() == "logits");
  for (const onnx::ValueInfoProto& end : {model.graph().input(0), model.graph().output(0)}) {
    CHECK(end.type().tensor_type().shape().dim(0).dim_param() == "batch");
    CHECK(end.type().tensor_type().shape().dim(1).dim_value() == 2);
  }
  io::Metadata metadata;
  for (const auto& entry : model.metadata_props()) metadata[entry.key()] = entry.value();
  CHECK(metadata == io::Metadata{{"author", "me"},
                                 {"classes", R"(["a \"cat\"","é"])"},
                                 {"format_version", "1"}});
  const Tensor x = rand({4, 2});
  CHECK(gap(interpreter::run(model.graph(), x.to(Device::cpu())),
            twice((x - tensor<float>({0.25, 0.5})) / 2)) < 1e-5);

  CHECK(refusal_of(twice, {.input = "output"}) == has("two names"));
  CHECK(refusal_of(twice, {.mean = {1, 2, 3}}) == has("each channel"));
  CHECK(refusal_of(twice, {.deviation = {0}}) == has("positive"));
}

TEST_CASE("a model over protobuf's limit is refused before its weights are copied") {
  const Tensor huge = broadcast_to(ones({1, 1}), {1 << 29, 1});
  CHECK(refusal_of([&](const Tensor& x) { return index_select(huge, 0, argmax(x, 1)); }) ==
        has("less than 2 GiB", "2.0 GiB or more"));
}

TEST_CASE("one rank exports a replicated module alone, and a sharded one is refused") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model = placed(nn::Sequential{nn::Linear(4, 3), nn::BatchNorm(3)});
    model.replicate(world);
    const TemporaryFolder here;
    if (world.rank() == 0) {
      io::save_onnx(here / "model.onnx", model, zeros({1, 4}));
      CHECK(operators_in(checked_file(here / "model.onnx")).count("Gemm") == 1);
    }
    const Tensor x = dist::from_local(rand({3, 4}), world);
    optim::SGD(model.parameters()).step(backward(mean(square(model(x)))));
    nn::Linear sharded = placed(nn::Linear(4, 3));
    sharded.shard(world);
    if (world.rank() == 0) CHECK(refusal_of(sharded) == has("'weight' is split over ranks"));
  });
}

#else

TEST_CASE("without ONNX's definitions, export says what to install") {
  nn::ReLU module;
  CHECK(error_of<InputError>([&] {
          io::save_onnx("never.onnx", module, zeros({1, 4}));
        }) == has("libonnx-dev", "-Donnx=enabled"));
}

#endif

}  // namespace weft::test
