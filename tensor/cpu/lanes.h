// A vector of numbers that transcendental formulas can take in place of one number.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <unsupported/Eigen/SpecialFunctions>

#include "tensor/cpu/parallel.h"

namespace weft::cpu {

template <class T>
struct Lanes {
  using Scalar = T;
  /// 256 bits, even with AVX-512: Eigen 3.4's wider exp and log are less accurate.
  static constexpr Index count = 32 / sizeof(T);
  Eigen::Array<T, count, 1> values;

  friend Lanes operator+(const Lanes& x, T number) { return {x.values + number}; }
  friend Lanes operator*(const Lanes& x, T number) { return {x.values * number}; }

  friend Lanes operator-(const Lanes& x) { return {-x.values}; }
  friend Lanes operator+(const Lanes& a, const Lanes& b) { return {a.values + b.values}; }
  friend Lanes operator*(const Lanes& a, const Lanes& b) { return {a.values * b.values}; }
  friend Lanes operator/(T number, const Lanes& x) { return {number / x.values}; }

  friend Lanes erf(const Lanes& x) {
    const Lanes size{x.values.abs()};  // near 0, Eigen's terms underflow
    Lanes result =
        size.mend({size.values.erf()}, T(1e-30), 3, [](T value) { return std::erf(value); });
    for (Index i = 0; i < count; ++i)
      result.values[i] = std::copysign(result.values[i], x.values[i]);
    return result;
  }
  friend Lanes exp(const Lanes& x) {
    constexpr T limit = std::is_same_v<T, float> ? 87 : 708;
    return x.mend({x.values.exp()}, -limit, limit, [](T value) { return std::exp(value); });
  }
  friend Lanes log(const Lanes& x) {
    return x.mend({x.values.log()}, std::numeric_limits<T>::min(), std::numeric_limits<T>::max(),
                  [](T value) { return std::log(value); });
  }
  friend Lanes tanh(const Lanes& x) { return {x.values.tanh()}; }

  /// Eigen's erf, exp and log clamp their arguments, so lanes outside [low, high] take `exact`.
  Lanes mend(Lanes result, T low, T high, const auto& exact) const {
    using Vector [[gnu::vector_size(32)]] = T;
    Vector x;
    std::memcpy(&x, values.data(), sizeof x);
    const auto is_inside = x >= low && x <= high;
    std::array<std::uint64_t, 4> words;
    std::memcpy(words.data(), &is_inside, sizeof words);
    if (~(words[0] & words[1] & words[2] & words[3]) == 0) [[likely]]
      return result;
    for (Index i = 0; i < count; ++i) {
      if (is_inside[i] == 0) result.values[i] = exact(values[i]);
    }
    return result;
  }
};

/// out[i] = formula(x[i · stride]). The tail is padded to a whole vector, so that an element's
/// result does not depend on its place.
template <class T>
[[gnu::flatten]] void map_lanes(const auto& formula, const T* x, Index stride, T* out, Index size) {
  constexpr Index width = Lanes<T>::count;
  using Values = decltype(Lanes<T>::values);
  Index begin = 0;
  for (; stride == 1 && begin + width <= size; begin += width) {
    Values::Map(out + begin) = formula(Lanes<T>{Values::Map(x + begin)}).values;
  }
  for (; begin < size; begin += width) {
    const Index used = std::min(width, size - begin);
    Lanes<T> lanes{Values::Ones()};
    for (Index i = 0; i < used; ++i) lanes.values[i] = x[(begin + i) * stride];
    lanes = formula(lanes);
    std::copy_n(lanes.values.data(), used, out + begin);
  }
}

}  // namespace weft::cpu
