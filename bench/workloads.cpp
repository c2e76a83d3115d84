// Usage: workloads NAME cpu|cuda [tf32] [bf16]
// weft's side of a row of table.py. Asked to "check", it writes its inputs and its results to
// $WEFT_BENCH_FILE, for the peer to compare with its own. Asked to "profile", it prints its steps
// by op.
#include <sstream>

#include "bench/serve.h"
#include "bench/workload.h"

namespace {

using namespace weft;
using namespace weft::bench;

Workload forward_and_backward(const NamedTensors& inputs, const std::function<Tensor()>& loss) {
  const auto step = [loss] {
    Tensor value = loss();
    std::ignore = backward(value);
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
  const auto directions = [z] { return losses::random_directions(z, 0); };
  // Each step draws the directions anew, as lightly does.
  return forward_and_backward({{"z", z}, {"directions", directions()}},
                              [=] { return losses::sigreg({z}, directions(), {}); });
}

/// Of 2 samples with 6 heads of width 64.
Workload attend(std::int64_t tokens, const Setting& in) {
  const auto draw = [&] { return variable(randn({2, 6, tokens, 64}, {.device = in.device})); };
  const NamedTensors x{{"q", draw()}, {"k", draw()}, {"v", draw()}};
  const auto loss = [x](bool is_mixed) {
    const MixedPrecision precision(is_mixed);
    return mean(square(attention(x.at("q"), x.at("k"), x.at("v"))));
  };
  return {forward_and_backward(x, [=] { return loss(in.dtype == DType::bf16); }).steps,
          [=] { return with_gradients(x, loss(false)); }};
}

/// Two layers, on sequences of 64 steps.
Workload lstm(std::int64_t batch, std::int64_t width, const Setting& in) {
  const auto layers = std::make_shared<nn::LSTM>(width, width, nn::RecurrentOptions{.layers = 2});
  layers->to(in.device);
  NamedTensors inputs = layers->named_parameters();
  const Tensor x = randn({batch, 64, width}, {.device = in.device});
  inputs.add("x", x);
  return forward_and_backward(inputs, [=] { return mean(square((*layers)(x))); });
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

/// A name has its arguments after colons, as in "resnet50:lars:16".
Workload workload_named(const std::string& name, const Setting& in) {
  std::istringstream parts(name);
  const auto next = [&] {
    std::string part;
    std::getline(parts, part, ':');
    return part;
  };
  const std::string kind = next();
  if (kind == "quick_start") return quick_start(in);
  if (kind == "simclr") return simclr(std::stoll(next()), in);
  if (kind == "chain") return chain(in);
  if (kind == "barlow") return of_two_views({256, std::stoll(next())}, in, &losses::barlow_twins);
  if (kind == "vicreg") return of_two_views({256, 2048}, in, &losses::vicreg);
  if (kind == "nt_xent") return of_two_views({4096, 128}, in, &losses::nt_xent);
  if (kind == "sigreg") return sigreg(in);
  if (kind == "attention") return attend(std::stoll(next()), in);
  if (kind == "lstm") {
    const std::int64_t width = std::stoll(next());
    return lstm(std::stoll(next()), width, in);
  }
  if (kind == "adamw") return clip_and_adamw(in);
  if (kind == "all_reduce") return all_reduce(std::stoll(next()), in);
  const std::string task = next();
  if (task.empty()) throw InputError("there is no workload " + name);
  return classifier(kind, task, std::stoll(next()), in);
}

}  // namespace

int main(int argc, char** argv) {
  const std::set<std::string> words(argv + 1, argv + argc);
  const DType dtype = words.contains("bf16") ? DType::bf16 : DType::f32;
  return bench::serve(argc, argv, [&](Device device) -> bench::Block {
    const dist::Group world = dist::init();
    manual_seed(0);
    const Setting setting{device.is_cpu() ? device : world.device(), dtype, world};
    const Workload workload = workload_named(argc > 1 ? argv[1] : "", setting);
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
