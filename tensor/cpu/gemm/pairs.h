// bf16 in weft's GEMM. Two neighbours along the depth make one 32-bit word, and an instruction of
// AVX-512 multiplies words as pairs and sums in f32. So bf16 takes the tiles and the panels of f32,
// with a word in place of each number and half the depth.
#pragma once

#include <immintrin.h>

#include "tensor/cpu/gemm/engines.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::cpu::gemm {

constexpr Index lanes = vector_bytes / sizeof(float);
using Vector [[gnu::vector_size(vector_bytes), gnu::may_alias, gnu::aligned(4)]] = float;

/// Whether these kernels have the functions below. `has_bf16` says whether the CPU runs them.
constexpr bool has_pairs = lanes == 16;

template <class T>
constexpr Index per_word = std::is_same_v<T, BFloat16> ? 2 : 1;

/// A row-major matrix as words. A row of odd length takes in the element after its end.
template <class T>
Matrix<float> words_of(const Matrix<T>& m) {
  return {reinterpret_cast<float*>(m.data), m.rows, divide_up(m.columns, per_word<T>),
          m.row_step / per_word<T>, 1};
}

/// The address of an element, in f32 or in bf16.
struct Elements {
  std::byte* data;
  Index size;  ///< in bytes

  template <class T>
  static Elements at(T* first) {
    return {reinterpret_cast<std::byte*>(first), sizeof(T)};
  }
  static Elements of(const Array& x) { return {x.data(), size_of(x.dtype())}; }

  bool is_bf16() const { return size == 2; }
  Index words(Index count) const { return count * size >> 2; }
  Elements operator+(Index count) const { return {data + count * size, size}; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// Whether the elements along `dim` of a bf16 array pair up into aligned words.
inline bool pairs_up(const Array& x, int dim) {
  for (int other = 0; other < x.ndim(); ++other) {
    if (other != dim && x.shape()[other] > 1 && x.strides()[other] % 2 != 0) return false;
  }
  return x.strides()[dim] == 1 && x.shape()[dim] % 2 == 0 &&
         reinterpret_cast<std::uintptr_t>(x.data()) % 4 == 0;
}

#ifdef __AVX512F__
// The two instructions are in assembly, so that the library needs no flag that older CPUs lack.

/// Of `count` elements, or a vector's if that is fewer. The other lanes are 0.
inline __m512i load_bits(const BFloat16* from, Index count) {
  return _mm512_cvtepu16_epi32(count >= lanes
                                   ? _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from))
                                   : _mm256_maskz_loadu_epi16((1U << count) - 1, from));
}

/// Adds the dot product of the pair at `a` with each of the pairs in `b`.
[[gnu::always_inline]] inline Vector add_dot_products(Vector sum, const float* a, Vector b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(_mm512_set1_ps(*a)), "v"(b));
  return sum;
}

inline Vector load_widened(const BFloat16* from, Index count) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(load_bits(from, count), 16));
}

inline void store_narrowed(Vector x, BFloat16* to, Index count) {
  __m256i bits;
  asm("vcvtneps2bf16 %1, %0" : "=v"(bits) : "v"(x));
  count >= lanes ? _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), bits)
                 : _mm256_mask_storeu_epi16(to, (1U << count) - 1, bits);
}

/// Makes words of two rows, padded with zeros to whole vectors. A null `second` is all zeros.
inline void interleave(const BFloat16* first, const BFloat16* second, Index count, float* to) {
  for (Index j = 0; j < count; j += lanes) {
    const Vector high = second != nullptr ? load_widened(second + j, count - j) : Vector{};
    _mm512_storeu_si512(to + j, load_bits(first + j, count - j) | _mm512_castps_si512(high));
  }
}
#else
Vector add_dot_products(Vector sum, const float* a, Vector b);
Vector load_widened(const BFloat16* from, Index count);
void store_narrowed(Vector x, BFloat16* to, Index count);
void interleave(const BFloat16* first, const BFloat16* second, Index count, float* to);
#endif

}  // namespace weft::cpu::gemm
