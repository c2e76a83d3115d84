// The optimizers of make_models.py, clipping by value, and the schedules.
#include "tests/support/support.h"

namespace weft::test {
namespace {

template <class Optimizer>
void compare_layerwise(const std::string& name, const auto& options,
                       optim::GroupOptions group = {}) {
  for (const std::string kind : {"matrix", "filters"}) {
    const NamedTensors expected = under(fixture("models"), "optimizers/" + kind + "/");
    for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-13}, {DType::f32, 2e-6}}) {
      INFO(name, " on ", kind);
      const Tensor w = variable(expected.at("start").to(dtype));
      Optimizer optimizer({w}, options);
      optimizer.add_group({w}, group);
      for (int step = 0; step < 5; ++step)
        optimizer.step(vjp(w, select(expected.at("gradients"), 0, step).to(dtype)));
      CHECK(gap(w, expected.at(name)) < tolerance);
    }
  }
}

Values rates(const auto& schedule, const std::vector<std::int64_t>& steps) {
  Values all(steps.size());
  std::transform(steps.begin(), steps.end(), all.begin(), schedule);
  return all;
}

}  // namespace

TEST_CASE("Nesterov's SGD and Adam follow torch.optim") {
  compare_layerwise<optim::SGD>("nesterov", optim::SGDOptions{0.1, 0.9, 0.01, true});
  compare_layerwise<optim::Adam>("adam", optim::AdamOptions{});
  compare_layerwise<optim::Adam>("adam with settings",
                                 optim::AdamOptions{0.1, 0.8, 0.9, 1e-3, 0.2});
  CHECK(error_of([] { optim::SGD({}, {.nesterov = true}); }) == has("nesterov", "momentum"));
}

TEST_CASE("LARS, LAMB and Muon follow their papers") {
  compare_layerwise<optim::LARS>("lars", optim::LARSOptions{});
  compare_layerwise<optim::LARS>("lars with settings", optim::LARSOptions{1, 0.8, 0.1, 0.2},
                                 {.lr_scale = 0.5});
  compare_layerwise<optim::LARS>("lars opted out", optim::LARSOptions{0.5, 0.8, 0.1, 0.2},
                                 {.adapt = false});
  compare_layerwise<optim::LAMB>("lamb", optim::LAMBOptions{});
  compare_layerwise<optim::LAMB>("lamb with settings",
                                 optim::LAMBOptions{0.1, 0.8, 0.9, 1e-3, 0.2});
  compare_layerwise<optim::LAMB>("lamb opted out", optim::LAMBOptions{0.1, 0.8, 0.9, 1e-3, 0.2},
                                 {.adapt = false});
  compare_layerwise<optim::Muon>("muon", optim::MuonOptions{});
  compare_layerwise<optim::Muon>("muon with settings", optim::MuonOptions{0.1, 0.8, 0.2, false});
}

TEST_CASE("LARS adapts at zero decay, and a weight or a gradient of zeros makes no NaN") {
  const Tensor w = variable(tensor<double>({3, 4}));
  optim::LARS({w}, {.lr = 0.1, .trust = 1}).step(vjp(w, tensor<double>({8, 6})));
  CHECK(gap(values(w), {2.6, 3.7}) < 1e-15);

  const Tensor zero = variable(zeros({1, 1}, f64));
  const auto after = [&](optim::Optimizer&& optimizer, double gradient) {
    assign(zero, zeros({1, 1}));
    optimizer.step(vjp(zero, full({1, 1}, gradient, f64)));
    return zero.item<double>();
  };
  CHECK(after(optim::LARS({zero}, {.lr = 0.5}), 2) == -1);
  CHECK(after(optim::LAMB({zero}, {.lr = 0.5, .eps = 0}), 2) == doctest::Approx(-0.5));
  CHECK(after(optim::LAMB({zero}), 0) == 0);
  CHECK(after(optim::Muon({zero}), 0) == 0);
}

TEST_CASE("the variants of LARS take the steps of their formulas") {
  // ‖w‖ = 5, ‖g‖ = 10 and ‖g + 2w‖ = √392. A second step has a gradient of 0 and half the rate.
  const auto change = [](optim::LARSOptions options, bool steps_again = false) {
    const Tensor w = variable(tensor<double>({3, 4}));
    optim::LARS optimizer({w}, options);
    optimizer.step(vjp(w, tensor<double>({8, 6})));
    optimizer.set_lr(options.lr / 2);
    if (steps_again) optimizer.step(vjp(w, zeros({2}, f64)));
    return Values{3 - values(w)[0]};
  };
  CHECK(gap(change({.lr = 0.1, .trust = 1, .eps = 10}), {0.1 * 0.25 * 8}) < 1e-14);
  CHECK(gap(change({.lr = 0.1, .weight_decay = 2, .trust = 1, .decay_in_norm = true}),
            {0.1 * 5 / std::sqrt(392) * 14}) < 1e-14);
  CHECK(gap(change({.lr = 0.1, .trust = 1, .clip = true}), {0.1 * 8}) < 1e-14);
  CHECK(gap(change({.lr = 2, .trust = 1, .clip = true}), {0.5 * 8}) < 1e-14);
  CHECK(gap(change({.lr = 0.1, .trust = 1}, true), {0.4 + 0.9 * 0.4}) < 1e-14);
  CHECK(gap(change({.lr = 0.1, .trust = 1, .lr_after_momentum = true}, true), {0.4 + 0.9 * 0.2}) <
        1e-14);
}

TEST_CASE("clipping by groups scales each on its own, and leaves other gradients alone") {
  const std::vector w{variable(scalar(0)), variable(scalar(0)), variable(scalar(0)),
                      variable(scalar(0))};
  const Gradients clipped = optim::clip_groups_by_norm(
      backward(3 * w[0] + 4 * w[1] + 0.5 * w[2] + 7 * w[3]), {{w[0], w[1]}, {w[2]}, {}}, 1);
  CHECK(gap(values(stack({clipped[w[0]], clipped[w[1]], clipped[w[2]], clipped[w[3]]})),
            {3 / (5 + 1e-6), 4 / (5 + 1e-6), 0.5, 7}) < 1e-15);
}

TEST_CASE("Muon leaves a vector to its momentum") {
  const Tensor w = variable(zeros({2}, f64));
  optim::Muon({w}, {.lr = 1, .momentum = 0.5}).step(vjp(w, tensor<double>({4, 8})));
  CHECK(values(w) == Values{-3, -6});
}

TEST_CASE("clipping by value clamps each element") {
  const Tensor w = variable(zeros({3}));
  CHECK(values(optim::clip_by_value(vjp(w, tensor<float>({-5, 1, INFINITY})), 2)[w]) ==
        Values{-2, 1, 2});
  CHECK(error_of([] { optim::clip_by_value({}, 0); }) == has("clip_by_value", "positive"));
}

TEST_CASE("the learning-rate schedules rise and fall as specified") {
  CHECK(rates(optim::WarmupLinear{8, 6, 2, 4}, {0, 1, 2, 3, 5, 6, 9}) ==
        Values{4, 8, 8, 7, 5, 4, 4});
  CHECK(rates(optim::WarmupInverseSqrt{8, 4}, {0, 3, 15, 63}) == Values{2, 8, 4, 2});
  CHECK(rates(optim::StepDecay{8, {2, 4}, 0.5}, {0, 1, 2, 3, 4, 99}) == Values{8, 8, 4, 4, 2, 2});
  CHECK(rates(optim::ExponentialDecay{8, 0.5, 2}, {0, 1, 2, 5}) == Values{8, 8, 4, 2});
  CHECK(error_of([] { optim::WarmupLinear{1, 2, 3}(0); }) == has("WarmupLinear", "warm-up"));
  CHECK(error_of([] { optim::StepDecay{}(-1); }) == has("StepDecay", "-1"));
}

}  // namespace weft::test
