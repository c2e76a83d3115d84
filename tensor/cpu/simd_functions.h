// More functions of a SIMD vector, for the formulas in tensor/kernels/unary.h. In f32 each is a
// polynomial, and f64 goes to the C++ library one lane at a time.
#pragma once

#include "tensor/cpu/simd.h"

namespace weft::cpu {

using Floats = Simd<float>;

/// sin(x + shift · π), for a shift of 0 or ½ and |x| up to `sine_limit`. With x = n · π + r, it is
/// ±sin(r). π comes in parts that are short enough for their products with n to be exact.
inline Floats shifted_sine(const Floats& x, float shift) {
  const Floats::Vector rounded =
      x.vector() * std::numbers::inv_pi_v<float> + shift + Floats::rounder;
  const Floats::Vector n = rounded - Floats::rounder - shift;
  const Floats::Vector r = x.vector() - n * 0x1.92p+1F - n * 0x1.fb4p-11F - n * 0x1.444p-23F -
                           n * 0x1.68cp-38F - n * 0x1.1a6264p-53F;
  const Floats::Vector sine =
      r * Floats::polynomial(r * r, 1.0F / 6227020800, -1.0F / 39916800, 1.0F / 362880,
                             -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1);
  return Floats::of(Floats::Vector(Floats::Bits(sine) ^ (Floats::Bits(rounded) << 31)));
}
constexpr float sine_limit = 12000;

template <class T>
Simd<T> sin(const Simd<T>& x) {
  const auto exact = [](T value) { return std::sin(value); };
  if constexpr (std::is_same_v<T, float>)
    return x.exact_outside(shifted_sine(x, 0), -sine_limit, sine_limit, exact);
  return x.each(exact);
}

template <class T>
Simd<T> cos(const Simd<T>& x) {
  const auto exact = [](T value) { return std::cos(value); };
  if constexpr (std::is_same_v<T, float>)
    return x.exact_outside(shifted_sine(x, 0.5F), -sine_limit, sine_limit, exact);
  return x.each(exact);
}

/// Near 0 it is the Taylor series, and elsewhere the subtraction loses little.
template <class T>
Simd<T> expm1(const Simd<T>& x) {
  if constexpr (std::is_same_v<T, float>) {
    const Floats::Vector near =
        x.vector() * Floats::polynomial(x.vector(), 1.0F / 362880, 1.0F / 40320, 1.0F / 5040,
                                        1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1);
    return Floats::of(abs(x).vector() < 0.7F ? near : exp(x).vector() - 1);
  }
  return x.each([](T value) { return std::expm1(value); });
}

template <class T>
Simd<T> log1p(const Simd<T>& x) {
  const auto exact = [](T value) { return std::log1p(value); };
  if constexpr (std::is_same_v<T, float>)
    return x.exact_outside(x.plain_log(1), -0.99F, 1e37F, exact);
  return x.each(exact);
}

/// φ(x), or 0 where that is below 1e-35.
inline Floats normal_pdf(const Floats& x) {
  constexpr float peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Floats exponent = x * x * -0.5F;
  const Floats::Vector bounded = exponent.vector() > -80 ? exponent.vector() : Floats::Vector{};
  const Floats density = Floats::of(bounded).plain_exp() * peak;
  return Floats::of(exponent.vector() > -80 ? density.vector() : Floats::Vector{});
}

/// Φ(-|x|) is φ(x) times a polynomial in 1 / (1 + p · |x|), so GELU's derivative needs only one
/// exp. The coefficients are a minimax fit, with an error of 1.1e-8, and of 1.1e-5 of the tail.
inline Floats normal_cdf(const Floats& x) {
  const Floats::Vector t = 1 / (abs(x).vector() * 0.340625F + 1);
  const Floats::Vector tail =
      normal_pdf(x).vector() * t *
      Floats::polynomial(t, 0.110461903F, -0.491669273F, 0.637922503F, -0.0558815054F, 0.382893137F,
                         0.328215112F, 0.341372287F);
  return Floats::of(x.vector() < 0 ? tail : 1 - tail);
}

}  // namespace weft::cpu
