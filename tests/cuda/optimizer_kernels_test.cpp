// A GPU's multi-tensor kernels against the CPU's, with more tensors than one launch takes.
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// 200 of them: one empty, some of several chunks, and the last few in f64.
std::vector<Tensor> parameters_on(Device where) {
  std::vector<Tensor> all;
  all.reserve(200);
  for (std::int64_t i = 0; i < 200; ++i) {
    const TensorOptions options{i < 197 ? DType::f32 : DType::f64};
    all.push_back(variable(weft::randn({i % 66 == 65 ? 33'001 : i}, options).to(where)));
  }
  return all;
}

template <class Optimizer>
void compare(const auto& options) {
  const auto stepped = [&](Device where) {
    manual_seed(0);
    const std::vector<Tensor> all = parameters_on(where);
    Optimizer optimizer(all, options);
    optimizer.add_group({all[3], all[100]}, {.lr_scale = 0.5, .weight_decay = 0, .adapt = false});
    const std::vector<Tensor> narrow(all.begin(), all.begin() + 197);
    const Tensor factors = weft::randn(cat(narrow).shape()).to(where);
    for (const std::size_t used : {197, 198}) {  // the last parameters have fewer steps
      // The gradients of `cat` are views, of which few are aligned.
      const Tensor loss = sum(cat(narrow) * factors).to(DType::f64) + sum(square(all[used]));
      optimizer.step(optim::clip_by_norm(backward(loss), 100));
    }
    NamedTensors state = optimizer.state_dict();
    for (const Tensor& parameter : all) state.add(std::to_string(state.size()), parameter);
    return state;
  };
  CHECK(gap(stepped(device()), stepped(Device::cpu())) < 1e-6);
}

}  // namespace

TEST_CASE("multi-tensor optimizers take many parameters, of any size, address and dtype") {
  compare<optim::AdamW>(optim::AdamWOptions{.lr = 0.1});
  compare<optim::LARS>(optim::LARSOptions{.weight_decay = 0.1, .trust = 0.2});
  compare<optim::LAMB>(optim::LAMBOptions{.lr = 0.1});
}

TEST_CASE("the norm of many gradients counts each element once, also after clipping") {
  const std::vector<Tensor> all = parameters_on(device());
  Tensor loss = scalar(0);
  double squares = 0;
  for (double gradient = 1; const Tensor& parameter : all) {
    loss = loss + gradient * sum(parameter).to(DType::f64);
    squares += gradient * gradient * static_cast<double>(parameter.size());
    ++gradient;
  }
  const Gradients gradients = backward(loss);
  CHECK(optim::global_norm(gradients).item<double>() == std::sqrt(squares));
  CHECK(gap(values(optim::global_norm(optim::clip_by_norm(gradients, 3))), {3}) < 1e-6);
}

}  // namespace weft::test
