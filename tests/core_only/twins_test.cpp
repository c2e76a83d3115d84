// The CPU's fused kernels against their plain twins, which run on the core-only device.
#include "tensor/backend.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The weights and the saved state after clipped steps, of which two have an invalid learning rate.
template <class Optimizer>
NamedTensors trained(const auto& options, DType dtype, Device on) {
  manual_seed(1);
  const auto random = [&] { return weft::randn({5, 7}, {.dtype = dtype}).to(on); };
  const Tensor w = variable(random());
  const Tensor grouped = variable(transpose(random(), 0, 1));
  const Tensor large = variable(weft::randn({33'001}, {.dtype = dtype}).to(on));  // of three chunks
  const Tensor bias = variable(random());
  Optimizer optimizer({w, large}, options);
  optimizer.add_group({bias}, {.adapt = false});
  optimizer.add_group({grouped}, {.lr_scale = 0.5, .weight_decay = 0.3});
  for (const double lr : Values{NAN, 0.1, 0.05, -1, 0.2}) {
    optimizer.set_device_lr(weft::full({}, lr, {DType::f64, on}));
    const Tensor target = random();
    const Tensor loss = sum(square(w + bias - target)) +
                        sum(square(transpose(grouped, 0, 1) * target)) +
                        0.01 * sum(square(large - 10));
    optimizer.step(optim::clip_by_norm(backward(loss), 3));
  }
  NamedTensors result = optimizer.state_dict();
  result.add("w", w);
  result.add("large", large);
  result.add("bias", bias);
  result.add("grouped", grouped);
  return result;
}

template <class Optimizer>
void compare(const auto& options) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-14}, {DType::f32, 1e-6}}) {
    const NamedTensors twin = trained<Optimizer>(options, dtype, device());
    for (const auto& entry : trained<Optimizer>(options, dtype, Device::cpu())) {
      const auto& [name, fused] = entry;
      const std::string shown = name;
      INFO(shown);
      CHECK(gap(twin.at(name), fused) < tolerance);
    }
  }
}

}  // namespace

TEST_CASE("the core-only backend has no fused kernel, and a call to one is an error") {
  REQUIRE(describe(device()) == "core only");
  for (const Fused group :
       {Fused::softmax, Fused::batch_norm, Fused::layer_norm, Fused::max_pool,
        Fused::characteristic_function, Fused::optimizers, Fused::schedule, Fused::augmentation,
        Fused::map_backward, Fused::group_norm, Fused::lstm}) {
    CHECK(!backend(device()).has(group));
    CHECK(backend(Device::cpu()).has(group));
  }
  CHECK(error_of([] { backend(device()).softmax({}, false, {}); }) == has("softmax", "core only"));
}

TEST_CASE("the fused SGD agrees with its twin") {
  using Options = optim::SGDOptions;
  compare<optim::SGD>(Options{});
  compare<optim::SGD>(Options{.momentum = 0.9, .weight_decay = 0.1});
  compare<optim::SGD>(Options{.momentum = 0.9, .weight_decay = 0.1, .nesterov = true});
}

TEST_CASE("the fused Adam and AdamW agree with their twin") {
  compare<optim::Adam>(optim::AdamOptions{});
  compare<optim::AdamW>(optim::AdamWOptions{.beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3});
}

TEST_CASE("the fused LARS and LAMB agree with their twins") {
  compare<optim::LARS>(optim::LARSOptions{.weight_decay = 0.1, .trust = 0.2});
  compare<optim::LAMB>(optim::LAMBOptions{.beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3});
}

TEST_CASE("the fused moving average agrees with its twin, whatever the layouts") {
  const auto averaged_on = [](Device on) {
    manual_seed(1);
    nn::Sequential student{nn::Linear(200, 101), nn::BatchNorm(101)};
    nn::Sequential teacher{nn::Linear(200, 101), nn::BatchNorm(101)};
    dynamic_cast<nn::Linear&>(student[0]).weight =
        variable(transpose(weft::randn({200, 101}), 0, 1));
    student(weft::randn({4, 200}));
    student.to(on);
    teacher.to(on);
    optim::MovingAverage average(teacher, student);
    for (const double momentum : {0.9, 1.0, 0.5}) average.update(momentum);
    return teacher.state_dict();
  };
  CHECK(gap(averaged_on(device()), averaged_on(Device::cpu())) < 1e-6);
}

TEST_CASE("the fused schedule agrees with its twin") {
  const Tensor steps = weft::tensor<double>({0, 1, 3, 4, 5, 9, 10, 11, NAN});
  for (const std::int64_t warmup : {0, 4, 10}) {
    const optim::WarmupCosine schedule{.lr = 2, .steps = 10, .warmup_steps = warmup, .final_lr = 1};
    const Tensor twin = schedule.at(steps.to(device()));
    CHECK(twin.device() == device());
    CHECK(gap(twin, schedule.at(steps)) < 1e-15);
  }
}

TEST_CASE("a device without augmentation kernels gets the CPU's views and patch masks") {
  const Tensor images = weft::rand({4, 3, 9, 11});
  const Tensor samples = weft::tensor<std::int64_t>({3, 0, 2});
  const datasets::ViewOptions options{.seed = 5, .epoch = 2, .views = 3, .first_view = 1};
  for (const auto& augmentation : {datasets::Augmentation{}, datasets::photo_augmentation()}) {
    const Tensor views = datasets::augment(images.to(device()), samples, augmentation, options);
    CHECK(views.device() == device());
    CHECK(gap(views, datasets::augment(images, samples, augmentation, options)) == 0);
  }
  const Tensor patches = datasets::shuffled_patches(samples.to(device()), 6, options);
  CHECK(patches.device() == device());
  CHECK(gap(patches, datasets::shuffled_patches(samples, 6, options)) == 0);
}

}  // namespace weft::test
