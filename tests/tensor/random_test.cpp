#include "tensor/kernels/philox.h"
#include "tests/support/support.h"

namespace weft::test {

TEST_CASE("Philox gives the known answers that its authors publish") {
  const Bits128 from_zeros = philox(0, {0, 0});
  CHECK(from_zeros.low == 0xe169c58d6627e8d5);
  CHECK(from_zeros.high == 0x9b00dbd8bc57ac4c);
  const Bits128 from_pi = philox(0x299f31d0a4093822, {0x85a308d3243f6a88, 0x0370734413198a2e});
  CHECK(from_pi.low == 0x94fdccebd16cfe09);
  CHECK(from_pi.high == 0x24126ea15001e420);
}

TEST_CASE("random tensors depend only on the seed and their index in the sequence") {
  const auto second_draw = [](std::uint64_t seed, int thread_count, DType dtype,
                              std::int64_t first_size) {
    const int before = threads();
    set_threads(thread_count);
    manual_seed(seed);
    rand({first_size});
    const Tensor drawn = randn({5000}, {.dtype = dtype});
    set_threads(before);
    return values(drawn.to(DType::f32));
  };
  CHECK(second_draw(7, 1, DType::f32, 1) == second_draw(7, 3, DType::f64, 99));
  CHECK(second_draw(7, 1, DType::f32, 1) != second_draw(8, 1, DType::f32, 1));
  CHECK(values(rand({4})) != values(rand({4})));
}

TEST_CASE("the series behind normal draws agree with the C library") {
  const RandomKey key(0, Purpose::tensors);
  double log_error = 0;
  double cos_error = 0;
  for (int i = 0; i < 100'000; ++i) {
    const double u = key.uniform(i);
    for (const double x : {std::ldexp(1 - u, -(i % 54)), 1 - std::ldexp(u + 1, -2 - i % 50)})
      log_error = std::max(log_error, std::abs(series::log(x) / std::log(x) - 1));
    cos_error =
        std::max(cos_error, std::abs(series::cos_of_turns(u) - std::cos(2 * std::numbers::pi * u)));
  }
  CHECK(log_error < 1e-15);
  CHECK(cos_error < 2e-15);
  CHECK(series::log(1) == 0);
  CHECK(RandomKey::fraction(UINT64_MAX) == 1 - 0x1p-53);
}

TEST_CASE("rand and randn have their distributions' moments") {
  manual_seed(0);
  const auto moment = [](const Tensor& x) { return mean(x).item<double>(); };
  const Tensor uniform = rand({100'000}, f64);
  const Tensor normal = randn({100'000}, f64);
  // Each bound is about five standard errors.
  CHECK(std::abs(moment(uniform) - 0.5) < 0.005);
  CHECK(std::abs(moment(square(uniform)) - 1.0 / 3) < 0.005);
  CHECK(std::abs(moment(normal)) < 0.016);
  CHECK(std::abs(moment(square(normal)) - 1) < 0.023);
  CHECK(std::abs(moment(square(square(normal))) - 3) < 0.16);
  CHECK(std::abs(moment(normal * (uniform - 0.5))) < 0.005);
}

}  // namespace weft::test
