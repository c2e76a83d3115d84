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
#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace weft::cpu {

template <class T>
struct Simd {
  using Scalar = T;
  static constexpr Index count = vector_bytes / sizeof(T);
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  using Bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
  using Integers [[gnu::vector_size(vector_bytes)]] = std::int32_t;
  /// In an f32 sum with it, the last bits hold the nearest integer.
  static constexpr float rounder = 0x1.8p23F;
  Eigen::Array<T, count, 1> values;

  Vector vector() const {
    Vector x;
    std::memcpy(&x, values.data(), sizeof x);
    return x;
  }
  static Simd of(const Vector& x) {
    Simd result;
    std::memcpy(result.values.data(), &x, sizeof x);
    return result;
  }

  friend Simd operator+(const Simd& x, T number) { return of(x.vector() + number); }
  friend Simd operator*(const Simd& x, T number) { return of(x.vector() * number); }
  friend Simd operator+(T number, const Simd& x) { return of(number + x.vector()); }
  friend Simd operator-(T number, const Simd& x) { return of(number - x.vector()); }
  friend Simd operator/(T number, const Simd& x) { return of(number / x.vector()); }

  friend Simd operator-(const Simd& x) { return of(-x.vector()); }
  friend Simd operator+(const Simd& a, const Simd& b) { return of(a.vector() + b.vector()); }
  friend Simd operator*(const Simd& a, const Simd& b) { return of(a.vector() * b.vector()); }

  friend Simd abs(const Simd& x) { return {x.values.abs()}; }
  friend Simd positive_part(const Simd& x) { return of(x.vector() <= 0 ? Vector{} : x.vector()); }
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
    if (x.is_within(-limit, limit)) [[likely]]
      return x.plain_exp();
    // Far below that range, as for masked scores, the result is 0 and needs no call.
    const auto vanishes = x.vector() < T(-1.25) * limit;
    const Simd rest = of(vanishes ? Vector{} : x.vector());
    const Simd result = rest.exact_outside(rest.plain_exp(), -limit, limit,
                                           [](T value) { return std::exp(value); });
    return of(vanishes ? Vector{} : result.vector());
  }
  friend Simd log(const Simd& x) {
    return x.exact_outside(x.plain_log(0), std::numeric_limits<T>::min(), T(1e37),
                           [](T value) { return std::log(value); });
  }
  friend Simd tanh(const Simd& x) {
    if constexpr (std::is_same_v<T, float>) return {x.values.tanh()};
    return x.each([](T value) { return std::tanh(value); });  // Eigen 5's is 8 ulp off
  }

  Simd each(const auto& function) const { return {values.unaryExpr(function)}; }

  /// By Horner's rule, from the coefficient of the highest power down.
  static Vector polynomial(const Vector& x, T highest, auto... others) {
    Vector sum = Vector{} + highest;
    ((sum = sum * x + T(others)), ...);
    return sum;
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
      const Vector x = vector();
      const Vector rounded = x * std::numbers::log2e_v<float> + rounder;
      const Vector n = rounded - rounder;
      const Vector r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
      const Vector sum =
          polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1);
      return of(Vector(Bits(sum) + (Bits(rounded) << 23)));
    } else {
      return in_256_bits([](const auto& part) { return part.exp(); });
    }
  }

  /// log(x + addend), for an addend of 0 or 1. For f32, with that sum as m · 2ᵉ and m from √½ to
  /// √2, it is e · log 2 + 2 · atanh(f / (f + 2)). The sum's rounding does not reach f = m - 1.
  Simd plain_log(T addend) const {
    if constexpr (std::is_same_v<T, float>) {
      constexpr std::int32_t root_of_half = 0x3F3504F3;
      const Integers e = (Integers(vector() + addend) - root_of_half) >> 23;
      const auto scale = Vector((127 - e) << 23);
      const Vector f = vector() * scale + (addend == 0 ? Vector{} - 1 : scale - 1);
      const Vector s = f / (f + 2);
      const Vector rest = s * s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 0.4F, 2.0F / 3);
      return of(__builtin_convertvector(e, Vector) * std::numbers::ln2_v<T> + (f - s * (f - rest)));
    } else {
      return (*this + addend).in_256_bits([](const auto& part) { return part.log(); });
    }
  }

  /// The vector forms are accurate only in a range; other lanes use `exact`.
  Simd exact_outside(Simd result, T low, T high, const auto& exact) const {
    if (is_within(low, high)) [[likely]]
      return result;
    for (Index i = 0; i < count; ++i) {
      if (!(values[i] >= low && values[i] <= high)) result.values[i] = exact(values[i]);
    }
    return result;
  }

  bool is_within(T low, T high) const {
    const Vector x = vector();
#ifdef __AVX512F__
    if constexpr (std::is_same_v<T, float>) {
      const __mmask16 above = _mm512_cmp_ps_mask(x, _mm512_set1_ps(low), _CMP_GE_OQ);
      return _mm512_mask_cmp_ps_mask(above, x, _mm512_set1_ps(high), _CMP_LE_OQ) == 0xFFFF;
    }
#endif
    const auto is_inside = x >= low && x <= high;
    std::array<std::uint64_t, vector_bytes / 8> words;
    std::memcpy(words.data(), &is_inside, sizeof words);
    return ~std::reduce(words.begin(), words.end(), ~std::uint64_t{0}, std::bit_and()) == 0;
  }
};

/// The `used` elements x[i · stride], and ones after them.
template <class T>
Simd<T> load_padded(const T* x, Index stride, Index used) {
  Simd<T> lanes{decltype(Simd<T>::values)::Ones()};
  for (Index i = 0; i < used; ++i) lanes.values[i] = x[i * stride];
  return lanes;
}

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
    const Simd<T> lanes = formula(load_padded(x + begin * stride, stride, used));
    std::copy_n(lanes.values.data(), used, out + begin);
  }
}

/// The same for out[i] = formula(a[i · a_stride], b[i · b_stride]).
template <class T>
[[gnu::flatten]] void zip_simd(const auto& formula, const T* a, Index a_stride, const T* b,
                               Index b_stride, T* out, Index size) {
  constexpr Index width = Simd<T>::count;
  using Values = decltype(Simd<T>::values);
  for (Index begin = 0; begin < size; begin += width) {
    const Index used = std::min(width, size - begin);
    const auto load = [&](const T* x, Index stride) {
      if (stride == 1 && used == width) return Simd<T>{Values::Map(x + begin)};
      if (stride == 0) return Simd<T>{Values::Constant(*x)};
      return load_padded(x + begin * stride, stride, used);
    };
    const Simd<T> lanes = formula(load(a, a_stride), load(b, b_stride));
    if (used == width) {
      Values::Map(out + begin) = lanes.values;
    } else {
      for (Index i = 0; i < used; ++i) out[begin + i] = lanes.values[i];
    }
  }
}

}  // namespace weft::cpu
