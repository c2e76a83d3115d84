// The logarithm and the cosine that normal draws need, as series without a branch. The compiler
// vectorises these, unlike the C library's.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "tensor/kernels/portable.h"

namespace weft::series {

/// Σ xᵏ / (2k + 1), for k from `K` to 10.
template <int K = 0>
WEFT_PORTABLE double odd_fractions(double x) {
  if constexpr (K == 10) {
    return 1.0 / 21;
  } else {
    return 1.0 / (2 * K + 1) + x * odd_fractions<K + 1>(x);
  }
}

/// sin(a) / a, from a² of up to (π/2)².
template <int K = 1>
WEFT_PORTABLE double sinc(double square) {
  if constexpr (K == 11) {
    return 1;
  } else {
    return 1 - square * (1.0 / (2 * K * (2 * K + 1))) * sinc<K + 1>(square);
  }
}

/// For a positive normal number x = m · 2ᵉ, with m from √½ to √2: e · log 2 + 2 · atanh(s), where
/// s = (m - 1) / (m + 1).
WEFT_PORTABLE inline double log(double x) {
  constexpr std::int64_t root_of_half = 0x3FE6A09E667F3BCD;
  std::int64_t bits = 0;
  std::memcpy(&bits, &x, sizeof x);
  const int exponent = static_cast<int>((bits - root_of_half) >> 32) >> 20;
  bits -= std::int64_t{exponent} << 52;
  std::memcpy(&x, &bits, sizeof x);
  const double s = (x - 1) / (x + 1);
  return exponent * std::numbers::ln2 + 2 * s * odd_fractions(s * s);
}

/// cos(2π · turns), for `turns` from 0 to 1.
WEFT_PORTABLE inline double cos_of_turns(double turns) {
  const double angle = 2 * std::numbers::pi * (std::abs(turns - 0.5) - 0.25);
  return angle * sinc(angle * angle);
}

}  // namespace weft::series
