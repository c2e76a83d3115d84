// The gradients of many slices of one tensor cost their own size, and not the whole's each.
#include "tensor/runtime/allocator.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

std::int64_t bytes_of_backward(const Tensor& loss) {
  const std::int64_t before = Allocator::allocated_by_this_thread();
  backward(loss);
  return Allocator::allocated_by_this_thread() - before;
}

/// Slices that overlap, along both dimensions, between uses of the whole and of a slice's slices.
Tensor tangle(const Tensor& x) {
  const Tensor y = sin(x);
  Tensor loss = sum(square(diagonal(y)));
  for (std::int64_t i = 0; i < 9; ++i) {
    const Tensor part = slice(y, i % 2, i % 3, 3 + i % 3);
    loss = loss + sum(square(part)) * sum(select(part, 1, 0)) + sum(select(x, 0, i % 5));
    if (i % 4 == 3) loss = loss + sum(y * x);
  }
  return loss + sum(slice(y, 0, 2, 2));
}

}  // namespace

TEST_CASE("backward through a split and a cat allocates the tensor's size once") {
  const Tensor x = variable(ones({512, 128}));
  constexpr std::int64_t whole = 4L * 512 * 128;
  for (const int dim : {0, 1})
    CHECK(bytes_of_backward(sum(cat(split(x, 1, dim), dim))) < whole * 11 / 10);
}

TEST_CASE("backward through a recurrent loop allocates in proportion to its steps") {
  const auto bytes_for = [](std::int64_t steps) {
    const Tensor x = variable(ones({4, steps, 64}));
    Tensor state = zeros({4, 64});
    for (std::int64_t t = 0; t < steps; ++t) state = tanh(state + select(x, 1, t));
    return bytes_of_backward(sum(state));
  };
  CHECK(bytes_for(256) <= 9 * bytes_for(32));
}

TEST_CASE("the gradients of overlapping slices do not pile up") {
  const Tensor x = variable(ones({64, 64}));
  Tensor loss = zeros({});
  for (int i = 0; i < 100; ++i) loss = loss + sum(2 * slice(x, 0, 1, 64));
  reset_peak_memory(device());
  const std::int64_t before = memory_use(device()).in_use;
  CHECK(values(select(backward(loss)[x], 0, 1)) == Values(64, 200));
  CHECK(memory_use(device()).peak - before < 5 * 4 * x.size());
}

TEST_CASE("slices give the same bits whether their gradients are added at once or one by one") {
  manual_seed(0);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor x = variable(randn({5, 6}, {dtype}));
    const Values at_once = values(backward(tangle(x))[x]);
    const AnomalyCheck one_by_one;
    CHECK(at_once == values(backward(tangle(x))[x]));
  }
}

TEST_CASE("the gradients of many slices can be differentiated again") {
  manual_seed(0);
  const auto derivative = [](const std::vector<Tensor>& x) {
    return vjp(tangle(x[0]), ones({}, f64), {.differentiable = true})[x[0]];
  };
  CHECK(check_gradients(derivative, {randn({5, 6}, f64)}).gap < 1e-6);
}

}  // namespace weft::test
