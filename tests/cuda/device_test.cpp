// Copies to and from a GPU, and its errors.
#include <thread>

#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("uploads of any size arrive intact, however many are in flight") {
  std::vector<Tensor> sent;
  std::vector<Tensor> arrived;
  for (const std::int64_t size : {0, 1, 300'001, 5, 1'700'000, 400'000, 33, 8'193}) {
    sent.push_back(weft::arange(size) + static_cast<double>(size));
    arrived.push_back(sent.back().to(device()));
  }
  for (std::size_t i = 0; i < sent.size(); ++i) CHECK(gap(arrived[i], sent[i]) == 0);
}

TEST_CASE("an upload does not overwrite what queued kernels still read") {
  Tensor total = zeros({600'000}, f64);
  for (int step = 1; step <= 6; ++step)  // each batch gets the memory of the one before
    total = total + weft::full({600'000}, step, f64).to(device());
  CHECK(min(total).item<double>() == 21);
  CHECK(max(total).item<double>() == 21);
}

TEST_CASE("a move between devices keeps the layout, and the gradient flows back through it") {
  const Tensor x = variable(weft::tensor<double>({1, 2, 3, 4, 5, 6}, {2, 3}));
  const Tensor moved = transpose(x, 0, 1).to(device());
  CHECK(values(moved) == Values{1, 4, 2, 5, 3, 6});
  const Tensor gradient = backward(sum(square(moved)))[x];
  CHECK(gradient.device() == Device::cpu());
  CHECK(gap(gradient, 2 * x) == 0);
}

TEST_CASE("tensors on two devices do not mix") {
  const Tensor here = ones({2, 2});
  const Tensor host = weft::ones({2, 2});
  const std::string name = to_string(device());
  CHECK(error_of([&] { here + host; }) == has("add", name, "cpu", "to()"));
  CHECK(error_of([&] { weft::ones({}) * here; }) == has("multiply", name, "cpu"));
  CHECK(error_of([&] { matmul(host, here); }) == has("matmul", name, "cpu"));
  CHECK(error_of([&] { linear(here, here, weft::ones({2})); }) == has("linear", name, "cpu"));
  CHECK(error_of([&] { cat({here, host}); }) == has("cat", name, "cpu"));
  CHECK(error_of([&] { index_select(here, 0, weft::arange(1)); }) ==
        has("index_select", name, "cpu"));
  CHECK(error_of([&] { nn::BatchNorm(2)(here); }) == has("BatchNorm", name, "cpu"));
  CHECK(error_of<InputError>([&] { here.to(Device::cuda(cuda_device_count())); }) ==
        has("the last GPU is"));
}

TEST_CASE("a bad index is reported once, by the next read, and the device stays usable") {
  const Tensor x = ones({3});
  const Tensor picked = index_select(x, 0, tensor<std::int64_t>({1, 7}));
  index_select(x, 0, tensor<std::int64_t>({9}));
  CHECK(error_of([&] { sum(x).item<double>(); }) ==
        "index_select: index 7 is out of range for size 3");
  CHECK(sum(x).item<double>() == 3);
}

TEST_CASE("an optimizer follows its parameters to the GPU, and takes them on two devices") {
  nn::Linear moving(1, 1, {.bias = false});
  nn::Linear staying = moving.clone();
  optim::AdamW optimizer({moving.weight, staying.weight}, {.lr = 0.1});
  for (int step = 0; step < 4; ++step) {
    if (step == 2) moving.to(device());
    if (step == 3) optimizer.set_device_lr(scalar(0.2));
    optimizer.step(optim::clip_by_norm(
        backward(sum(square(moving.weight).to(Device::cpu()) + square(staying.weight))), 0.1));
  }
  CHECK(gap(moving.weight, staying.weight) < 1e-6);
}

TEST_CASE("a trainer returns its encoder on the device that the images came from") {
  const Tensor images = (256 * weft::rand({4, 1, 8, 8})).to(DType::u8);
  const auto home = [&](std::optional<Device> asked) {
    return training::Trainer(images, {.steps = 1, .batch = 4, .device = asked})
        .encoder()
        .parameters()[0]
        .device();
  };
  CHECK(home({}) == Device::cpu());
  CHECK(home(device()) == device());
}

TEST_CASE("threads may share a GPU") {
  Values totals(4);
  std::vector<std::jthread> workers;
  workers.reserve(totals.size());
  for (int i = 0; i < 4; ++i) {
    workers.emplace_back([&, i] {
      const Tensor x = variable(weft::full({8, 8}, i).to(device()));
      for (int turn = 0; turn < 20; ++turn)
        totals[i] += sum(backward(sum(matmul(x, x)))[x]).item<double>();
    });
  }
  workers.clear();
  CHECK(totals == Values{0, 20 * 1024, 40 * 1024, 60 * 1024});
}

}  // namespace weft::test
