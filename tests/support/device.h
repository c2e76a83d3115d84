// The device under test: the CPU, or with WEFT_TEST_DEVICE=cuda this rank's GPU.
//
// Inside `weft::test`, the objects below hide weft's factories and put their tensors on that
// device, so one test serves every backend. For a tensor on the CPU, write `weft::zeros` and so on.
#pragma once

#include <doctest/doctest.h>
#include <weft/weft.h>

namespace weft::test {

bool tests_a_gpu();
Device device();
/// False on a GPU before sm_80, whose matmuls and convolutions take neither bf16 nor TF32.
bool has_bf16();
/// With WEFT_TEST_FULL_SIZE=1, some tests take sizes that are too slow for the emulated device.
bool at_full_size();

/// For a test's name: `TEST_CASE("..." * cpu_only())`.
inline doctest::skip cpu_only() { return {tests_a_gpu()}; }

/// The module, moved to the device.
template <class Module>
Module placed(Module module) {
  module.to(device());
  return module;
}

template <Element T>
struct FromValues {
  Tensor operator()(const std::vector<T>& values) const {
    return weft::tensor(values).to(device());
  }
  Tensor operator()(const std::vector<T>& values, const Shape& shape) const {
    return weft::tensor(values, shape).to(device());
  }
};
template <Element T>
inline constexpr FromValues<T> tensor;

template <class Size>
struct Factory {
  Tensor (*make)(Size, TensorOptions);
  Tensor operator()(Size size, TensorOptions options = {}) const {
    return make(size, {options.dtype, device()});
  }
};
inline constexpr Factory<const Shape&> zeros{weft::zeros};
inline constexpr Factory<const Shape&> ones{weft::ones};
inline constexpr Factory<const Shape&> rand{weft::rand};
inline constexpr Factory<const Shape&> randn{weft::randn};
inline constexpr Factory<std::int64_t> eye{weft::eye};

inline constexpr auto full = [](const Shape& shape, double value, TensorOptions options = {}) {
  return weft::full(shape, value, {options.dtype, device()});
};
inline constexpr auto arange = [](std::int64_t count) { return weft::arange(count, device()); };

}  // namespace weft::test
