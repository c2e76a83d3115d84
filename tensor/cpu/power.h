// a^b for a row of elements, in loops that vectorise. The C++ library's pow does not.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "tensor/kernels/formulas.h"
#include "tensor/kernels/series.h"

namespace weft::cpu {

/// For f32, as exp(b · log |a|) in f64, which leaves only the last rounding. It is NaN wherever
/// `formulas::Power` must decide: at zeros, infinities, small whole exponents and extreme results.
inline float regular_power(float a, float b) {
  constexpr double rounder = 0x1.8p52;  // in a sum with it, the last bits hold the integer
  const double exponent = b * series::log(std::abs(a));
  const double rounded = exponent * std::numbers::log2e + rounder;
  const double rest = exponent - (rounded - rounder) * std::numbers::ln2;
  double sum = 1.0 / 362880;
  for (const double factorial : {40320, 5040, 720, 120, 24, 6, 2, 1, 1})
    sum = sum * rest + 1 / factorial;
  const auto size = static_cast<float>(std::bit_cast<double>(
      std::bit_cast<std::uint64_t>(sum) + (std::bit_cast<std::uint64_t>(rounded) << 52)));

  const float base = std::abs(a) < INFINITY ? a : 0;
  const float whole = std::abs(b) > 4 ? (std::floor(b / 2) == b / 2 || a > 0 ? size : -size) : NAN;
  const float result = std::floor(b) == b ? whole : base > 0 ? size : NAN;
  return base != 0 && std::abs(exponent) < 87 ? result : NAN;
}

/// Whole powers from -4 to 4.
template <class T, std::size_t Size>
std::array<T, Size> by_multiplication(const std::array<T, Size>& bases, T exponent) {
  std::array<T, Size> powers;
  powers.fill(1);
  for (auto factors = static_cast<int>(std::abs(exponent)); factors > 0; --factors) {
    for (std::size_t i = 0; i < Size; ++i) powers[i] *= bases[i];
  }
  for (std::size_t i = 0; i < Size && exponent < 0; ++i) powers[i] = 1 / powers[i];
  return powers;
}

/// Any powers, of which the first `count` are right.
template <class T, std::size_t Size>
std::array<T, Size> by_logarithm(const std::array<T, Size>& bases,
                                 const std::array<T, Size>& exponents, Index count) {
  std::array<T, Size> powers;
  powers.fill(NAN);
  if constexpr (std::is_same_v<T, float>) {
    for (std::size_t i = 0; i < Size; ++i) powers[i] = regular_power(bases[i], exponents[i]);
  }
  for (Index i = 0; i < count; ++i) {
    if (std::isnan(powers[i])) powers[i] = formulas::Power{}(bases[i], exponents[i]);
  }
  return powers;
}

/// `out` may be `a` or `b`.
template <class T>
[[gnu::flatten]] void power_row(const T* a, Index a_step, const T* b, Index b_step, T* out,
                                Index out_step, Index size) {
  constexpr Index block = 64;
  const bool multiplies = b_step == 0 && std::abs(*b) <= 4 && *b == std::floor(*b);
  const auto gathered = [](const T* x, Index step, Index count) {
    std::array<T, block> values;
    if (step == 1 && count == block) {
      std::copy_n(x, block, values.data());
    } else {
      values.fill(*x);
      for (Index i = 1; i < count && step != 0; ++i) values[i] = x[i * step];
    }
    return values;
  };
  for (Index begin = 0; begin < size; begin += block) {
    const Index count = std::min(block, size - begin);
    const std::array bases = gathered(a + begin * a_step, a_step, count);
    const std::array exponents = gathered(b + begin * b_step, b_step, count);
    const std::array powers =
        multiplies ? by_multiplication(bases, exponents[0]) : by_logarithm(bases, exponents, count);
    if (out_step == 1 && count == block) {
      std::copy_n(powers.data(), block, out + begin);
      continue;
    }
    for (Index i = 0; i < count; ++i) out[(begin + i) * out_step] = powers[i];
  }
}

}  // namespace weft::cpu
