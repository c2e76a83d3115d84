// bf16, the upper half of an f32. It is only stored: kernels compute in f32, and round once.
#pragma once

#include <weft/tensor/dtype.h>

#include <bit>
#include <type_traits>

#include "tensor/kernels/portable.h"

namespace weft {

class BFloat16 {
 public:
  BFloat16() = default;

  /// Rounds to the nearest, with ties to even.
  WEFT_PORTABLE BFloat16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits_) : "f"(x));
#else
    const auto wide = std::bit_cast<std::uint32_t>(x);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;  // which rounding could make infinite
    bits_ =
        static_cast<std::uint16_t>((is_nan ? 0x7FC00000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
#endif
  }

  WEFT_PORTABLE operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16); }

 private:
  std::uint16_t bits_;
};

/// The type, and the dtype, in which elements are computed.
template <class T>
using Computed = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;
constexpr DType computed(DType dtype) { return dtype == DType::bf16 ? DType::f32 : dtype; }

}  // namespace weft
