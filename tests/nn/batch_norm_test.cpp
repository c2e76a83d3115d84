#include "autograd/engine/tape.h"
#include "nn/modules/batch_norm_op.h"
#include "tensor/backend.h"
#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("the fused batch norm matches its plain twin") {
  manual_seed(0);
  for (const Shape& shape : {Shape{300, 35}, Shape{9, 32, 13, 11}, Shape{2, 1, 70}}) {
    for (const bool relu : {false, true}) {
      INFO(shape, relu ? " with relu" : "");
      const Tensor x = variable((3 + 2 * randn(shape)).to(DType::f64));
      const Tensor weight = variable(randn({shape[1]}).to(DType::f64));
      const Tensor bias = variable(randn({shape[1]}).to(DType::f64));
      const Tensor seed = randn(shape).to(DType::f64);
      const Tensor expected = nn::plain_normalize(x, weight, bias, {{}, {}, 0, true}, 1e-5, relu);
      const Gradients plain = vjp(expected, seed);

      for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-13}, {DType::f32, 2e-6}}) {
        const Tensor input = x.to(dtype);
        const Tensor y = nn::normalize(input, weight.to(dtype), bias.to(dtype),
                                       nn::batch_statistics("test", input, {}), 1e-5, relu);
        const Gradients fused = vjp(y, seed.to(dtype));
        CHECK(gap(y, expected) < tolerance);
        for (const Tensor& leaf : {x, weight, bias})
          CHECK(gap(fused[leaf], plain[leaf]) < tolerance);
      }
    }
  }
}

TEST_CASE("activations stay channels-last, and a ReLU after a batch norm is part of its record") {
  nn::Sequential model{nn::Conv2d(3, 4, 3), nn::BatchNorm(4), nn::ReLU()};
  model.to(device());
  const Tensor y = model(randn({2, 3, 5, 5}));
  CHECK(array_of(y).is_laid_out(channels_last(4)));
  if (!backend(device()).has(Fused::batch_norm)) return;
  const Record& last = *TensorImpl::of(y).record;
  CHECK(std::string(last.op) == "batch_norm");
  CHECK(std::string(last.edges[0].source->op) == "add");  // no change of layout between them
}

TEST_CASE("an empty batch leaves the running statistics alone") {
  nn::BatchNorm norm(2);
  norm.to(device());
  const NamedTensors before = norm.state_dict();
  CHECK(norm(zeros({0, 2})).shape() == Shape{0, 2});
  CHECK(gap(norm.state_dict(), before) == 0);
}

TEST_CASE("recompute_statistics averages the batches, and restores the settings") {
  nn::BatchNorm norm(1);
  norm.to(device());
  norm(tensor<float>({100, 300}, {2, 1}));
  norm.eval();
  nn::recompute_statistics(norm, [&] {
    norm(tensor<float>({0, 2}, {2, 1}));
    norm(tensor<float>({3, 7}, {2, 1}));
  });
  CHECK(norm.running_mean.item<double>() == 3);
  CHECK(norm.running_var.item<double>() == 5);
  CHECK_FALSE(norm.is_training());

  CHECK(error_of([&] {
          nn::recompute_statistics(norm, [&] { norm(ones({2, 9})); });
        }) == has("[2, 9]"));
  norm.train();
  norm(tensor<float>({12, 14}, {2, 1}));
  CHECK(norm.running_mean.item<double>() == 4);  // momentum 0.1 again, from 3
}

}  // namespace weft::test
