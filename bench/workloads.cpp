// Usage: workloads NAME cpu|cuda [tf32] [bf16]
// weft's side of a row of table.py. Asked to "check", it writes its inputs and its results to
// $WEFT_BENCH_FILE, for the peer to compare with its own. Asked to "profile", it prints its steps
// by op.
#include "bench/serve.h"

namespace {

using namespace weft;

struct Setting {
  Device device;
  bool bf16;
  dist::Group world;
};

struct Workload {
  Workload(std::function<double(int)> its_steps, std::function<NamedTensors()> its_check)
      : steps(std::move(its_steps)), check(std::move(its_check)) {}
  /// Takes so many steps, and returns a number that needs the last one.
  std::function<double(int)> steps;
  /// Inputs by their names, and results under "expected.".
  std::function<NamedTensors()> check;
};

std::function<double(int)> repeated(const std::function<Tensor()>& step) {
  return [step](int count) {
    Tensor last = zeros({1});
    for (int i = 0; i < count; ++i) last = step();
    return slice(reshape(last, {-1}), 0, 0, 1).item<double>();
  };
}

/// The inputs, a loss, and its gradients by those inputs that are variables.
NamedTensors with_gradients(const NamedTensors& inputs, const Tensor& loss) {
  const Gradients gradients = backward(loss);
  NamedTensors all{{"expected.loss", loss}};
  for (const auto& [name, x] : inputs) {
    all.add(name, x);
    if (x.is_variable()) all.add("expected." + name, gradients[x]);
  }
  return all;
}

/// Loading and augmentation included. Its check is of the network and the loss, on given views.
Workload quick_start(const Setting& in) {
  const auto trainer = std::make_shared<training::Trainer>(
      datasets::load("fashion-mnist", {.images_only = true}).train.images,
      training::Settings{
          .epochs = 1000, .dtype = in.bf16 ? DType::bf16 : DType::f32, .device = in.device},
      in.world);
  const auto steps = [trainer](int count) {
    double loss = 0;
    trainer->run(count, [&](const training::StepReport& report) { loss = report.loss; });
    return loss;
  };
  const auto check = [in] {
    nn::Sequential model = nn::small_encoder(1, {28, 28});
    model.add(nn::Linear(256, 512, {.bias = false}));
    model.add(nn::BatchNorm(512));
    model.add(nn::ReLU());
    model.add(nn::Linear(512, 256, {.bias = false}));
    model.to(in.device);
    model.replicate(in.world);
    NamedTensors inputs = model.named_parameters();
    inputs.add("views", randn({2, 128, 1, 28, 28}, {.device = in.device}));
    const auto [begin, end] = in.world.share(128);
    const Tensor z = model(reshape(slice(inputs.at("views"), 1, begin, end), {-1, 1, 28, 28}));
    const std::int64_t n = end - begin;
    return with_gradients(inputs, losses::barlow_twins(slice(z, 0, 0, n), slice(z, 0, n, 2 * n),
                                                       in.world, {.lambda = 0.025}));
  };
  return {steps, check};
}

/// On one batch of noise, 32 × 32 and in 10 classes.
template <class Model>
Workload classifier(Model built, const Setting& in) {
  const std::int64_t batch = in.device.is_cpu() ? 64 : 256;
  const Tensor images = permute(randn({batch, 32, 32, 3}, {.device = in.device}), {0, 3, 1, 2});
  const Tensor labels = randint(0, 10, {batch}, in.device);
  const auto model = std::make_shared<Model>(std::move(built));
  model->to(in.device);
  const auto optimizer =
      std::make_shared<optim::AdamW>(model->parameters(), optim::AdamWOptions{.lr = 1e-5});
  const auto step = [=] {
    const MixedPrecision precision(in.bf16);
    Tensor loss = losses::cross_entropy((*model)(images), labels);
    optimizer->step(backward(loss));
    return loss;
  };
  const auto check = [=] {
    NamedTensors inputs = model->named_parameters();
    inputs.add("images", images);
    inputs.add("labels", labels);
    return with_gradients(inputs, losses::cross_entropy((*model)(images), labels));
  };
  return {repeated(step), check};
}

Workload forward_and_backward(const NamedTensors& inputs, const std::function<Tensor()>& loss) {
  const auto step = [loss] {
    Tensor value = loss();
    backward(value);
    return value;
  };
  return {repeated(step), [=] { return with_gradients(inputs, loss()); }};
}

Workload chain(const Setting& in) {
  const Tensor x = variable(ones({1}, {.device = in.device}));
  const Tensor c = full_like(x, 1.0001);
  return forward_and_backward({{"x", x}}, [=] {
    Tensor y = x;
    for (int i = 0; i < 5000; ++i) y = y * c + c;
    return y;
  });
}

Workload of_two_views(const Shape& shape, const Setting& in, const auto& loss) {
  const Tensor a = variable(randn(shape, {.device = in.device}));
  const Tensor b = variable(a + randn(shape, like(a)));
  return forward_and_backward({{"a", a}, {"b", b}}, [=] { return loss(a, b, {}, {}); });
}

Workload sigreg(const Setting& in) {
  const Tensor z = variable(1.5 * randn({256, 512}, {.device = in.device}));
  const auto loss = [z](std::int64_t step) {
    return losses::sigreg({z}, losses::random_directions(z, step), {});
  };
  return forward_and_backward({{"z", z}, {"directions", losses::random_directions(z, 0)}}, [loss] {
    return loss(0);
  });  // which draws them anew, as lightly does
}

/// 100 matrices, whose gradients have a norm of about 5.
Workload clip_and_adamw(const Setting& in) {
  const Tensor gradient = randn({500, 500}, {.device = in.device}) / 1000;
  std::vector<Tensor> weights;
  std::vector<Tensor> terms;
  for (int i = 0; i < 100; ++i) {
    weights.push_back(variable(zeros_like(gradient)));
    terms.push_back(sum(weights.back() * gradient));
  }
  const Gradients gradients = backward(add_all(terms));
  const auto optimizer = std::make_shared<optim::AdamW>(weights, optim::AdamWOptions{.eps = 1e-4});
  const auto step = [=] {
    optimizer->step(optim::clip_by_norm(gradients, 1));
    return weights.back();
  };
  return {repeated(step), [=] {
            return NamedTensors{{"gradient", gradient}, {"expected.weight", step()}};
          }};
}

Workload all_reduce(std::int64_t bytes, const Setting& in) {
  const Tensor x = full({bytes / 4}, in.world.rank() + 1, {.device = in.device});
  const auto step = [=] { return dist::all_reduce(x, in.world); };
  return {repeated(step), [=] { return NamedTensors{{"expected.sum", step()}}; }};
}

Workload workload_named(const std::string& name, const Setting& in) {
  if (name == "quick_start") return quick_start(in);
  if (name == "resnet18") return classifier(nn::resnet18({.classes = 10, .small_stem = true}), in);
  if (name == "vit_tiny")
    return classifier(nn::vit_tiny({.classes = 10, .size = 32, .patch = 4}), in);
  if (name == "chain") return chain(in);
  if (name == "vicreg") return of_two_views({256, 2048}, in, &losses::vicreg);
  if (name == "nt_xent") return of_two_views({4096, 128}, in, &losses::nt_xent);
  if (name == "sigreg") return sigreg(in);
  if (name == "adamw") return clip_and_adamw(in);
  const auto size = [&] { return std::stoll(name.substr(name.find(':') + 1)); };
  if (name.starts_with("barlow:")) return of_two_views({256, size()}, in, &losses::barlow_twins);
  if (name.starts_with("all_reduce:")) return all_reduce(size(), in);
  throw InputError("there is no workload " + name);
}

}  // namespace

int main(int argc, char** argv) {
  const std::set<std::string> words(argv + 1, argv + argc);
  return bench::serve(argc, argv, [&](Device device) -> bench::Block {
    const dist::Group world = dist::init();
    manual_seed(0);
    const Workload workload =
        workload_named(argc > 1 ? argv[1] : "",
                       {device.is_cpu() ? device : world.device(), words.contains("bf16"), world});
    return [workload, world](const std::string& request, int count) {
      if (request == "step") return workload.steps(count);
      if (request == "profile") {
        const dist::Timeline timeline(world, {.wait_for_gpu = true});
        const double result = workload.steps(count);
        if (world.rank() == 0) std::cerr << timeline.table();
        return result;
      }
      const bool had_tf32 = tf32();
      set_tf32(false);
      const NamedTensors numbers = workload.check();
      const char* file = std::getenv("WEFT_BENCH_FILE");
      if (world.rank() == 0 && file != nullptr) io::save_safetensors(file, numbers);
      set_tf32(had_tf32);
      return 0.0;
    };
  });
}
