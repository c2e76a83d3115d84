// A SIMD vector that transcendental formulas can take in place of one number.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/SpecialFunctions>

#include "tensor/cpu/parallel.h"

namespace weft::cpu {

template <class T>
struct Simd {
  using Scalar = T;
  static constexpr Index count = vector_bytes / sizeof(T);
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  Eigen::Array<T, count, 1> values;

  friend Simd operator+(const Simd& x, T number) { return {x.values + number}; }
  friend Simd operator*(const Simd& x, T number) { return {x.values * number}; }

  friend Simd operator-(const Simd& x) { return {-x.values}; }
  friend Simd operator+(const Simd& a, const Simd& b) { return {a.values + b.values}; }
  friend Simd operator*(const Simd& a, const Simd& b) { return {a.values * b.values}; }
  friend Simd operator/(T number, const Simd& x) { return {number / x.values}; }

  friend Simd erf(const Simd& x) {
    const Simd size{x.values.abs()};  // near 0, Eigen's terms underflow
    Simd result = size.exact_outside({size.values.erf()}, T(1e-30), 3,
                                     [](T value) { return std::erf(value); });
    for (Index i = 0; i < count; ++i)
      result.values[i] = std::copysign(result.values[i], x.values[i]);
    return result;
  }
  friend Simd exp(const Simd& x) {
    constexpr T limit = std::is_same_v<T, float> ? 87 : 708;
    return x.exact_outside(x.plain_exp(), -limit, limit, [](T value) { return std::exp(value); });
  }
  friend Simd log(const Simd& x) {
    return x.exact_outside(x.in_256_bits([](const auto& part) { return part.log(); }),
                           std::numeric_limits<T>::min(), std::numeric_limits<T>::max(),
                           [](T value) { return std::log(value); });
  }
  friend Simd tanh(const Simd& x) {
    if constexpr (std::is_same_v<T, float>) return {x.values.tanh()};
    return {x.values.unaryExpr([](T v) { return std::tanh(v); })};  // Eigen 5's is 8 ulp off
  }

  /// Eigen 3.4's wider exp and log are less accurate.
  Simd in_256_bits(const auto& function) const {
    constexpr Index size = 32 / sizeof(T);
    Simd result;
    for (Index i = 0; i < count; i += size)
      result.values.template segment<size>(i) = function(values.template segment<size>(i));
    return result;
  }

  /// For f32, 2ⁿ · exp(r) with r = x - n · log 2, and the Taylor series up to r⁷.
  Simd plain_exp() const {
    if constexpr (std::is_same_v<T, float>) {
      using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
      constexpr float rounder = 0x1.8p23F;  // in a sum with it, the last bits hold the integer
      Vector x;
      std::memcpy(&x, values.data(), sizeof x);
      const Vector rounded = x * std::numbers::log2e_v<float> + rounder;
      const Vector n = rounded - rounder;
      const Vector r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
      Vector sum = r * (1.0F / 5040) + 1.0F / 720;
      for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
        sum = sum * r + term;
      const Bits scaled = Bits(sum) + (Bits(rounded) << 23);
      Simd result;
      std::memcpy(result.values.data(), &scaled, sizeof scaled);
      return result;
    } else {
      return in_256_bits([](const auto& part) { return part.exp(); });
    }
  }

  /// The vector forms of erf, exp and log are accurate only in a range; other lanes use `exact`.
  Simd exact_outside(Simd result, T low, T high, const auto& exact) const {
    Vector x;
    std::memcpy(&x, values.data(), sizeof x);
    const auto is_inside = x >= low && x <= high;
    std::array<std::uint64_t, vector_bytes / 8> words;
    std::memcpy(words.data(), &is_inside, sizeof words);
    if (~std::reduce(words.begin(), words.end(), ~std::uint64_t{0}, std::bit_and()) == 0) [[likely]]
      return result;
    for (Index i = 0; i < count; ++i) {
      if (is_inside[i] == 0) result.values[i] = exact(values[i]);
    }
    return result;
  }
};

/// out[i] = formula(x[i · stride]). The tail is padded to a whole vector, so that an element's
/// result does not depend on its index.
template <class T>
[[gnu::flatten]] void map_simd(const auto& formula, const T* x, Index stride, T* out, Index size) {
  constexpr Index width = Simd<T>::count;
  using Values = decltype(Simd<T>::values);
  Index begin = 0;
  for (; stride == 1 && begin + width <= size; begin += width) {
    Values::Map(out + begin) = formula(Simd<T>{Values::Map(x + begin)}).values;
  }
  for (; begin < size; begin += width) {
    const Index used = std::min(width, size - begin);
    Simd<T> lanes{Values::Ones()};
    for (Index i = 0; i < used; ++i) lanes.values[i] = x[(begin + i) * stride];
    lanes = formula(lanes);
    std::copy_n(lanes.values.data(), used, out + begin);
  }
}

}  // namespace weft::cpu
