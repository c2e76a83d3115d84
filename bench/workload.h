// What weft's workloads have in common.
#pragma once

#include <weft/weft.h>

namespace weft::bench {

struct Setting {
  Device device;
  DType dtype;
  dist::Group world;
};

struct Workload {
  Workload(std::function<double(int)> its_steps, std::function<NamedTensors()> its_check)
      : steps(std::move(its_steps)), check(std::move(its_check)) {}
  /// Runs the given number of steps, and returns a number that depends on the last one.
  std::function<double(int)> steps;
  /// Inputs by their names, and results under "expected.".
  std::function<NamedTensors()> check;
};

inline std::function<double(int)> repeated(const std::function<Tensor()>& step) {
  return [step](int count) {
    Tensor last = zeros({1});
    for (int i = 0; i < count; ++i) last = step();
    return slice(reshape(last, {-1}), 0, 0, 1).item<double>();
  };
}

/// The inputs, a loss, and its gradients by those inputs that are variables.
inline NamedTensors with_gradients(const NamedTensors& inputs, const Tensor& loss) {
  const Gradients gradients = backward(loss);
  NamedTensors all{{"expected.loss", loss}};
  for (const auto& [name, x] : inputs) {
    all.add(name, x);
    if (x.is_variable()) all.add("expected." + name, gradients[x]);
  }
  return all;
}

// Whole models, in models.cpp.

Workload quick_start(const Setting& in);
/// On one batch of noise. `task` is "adamw", "lars" or "inference". A `model` such as "resnet18-96"
/// names its image size.
Workload classifier(const std::string& model, const std::string& task, std::int64_t batch,
                    const Setting& in);
/// ResNet-50, on the JPEG files in $BENCH_PHOTOS.
Workload simclr(std::int64_t batch, const Setting& in);

}  // namespace weft::bench
