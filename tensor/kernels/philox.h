// The counter-based generator: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
// A random number is a function of its key and index, so no rank, thread or device changes it.
#pragma once

#include <cmath>
#include <cstdint>

#include "tensor/kernels/portable.h"
#include "tensor/kernels/series.h"

namespace weft {

/// 128 bits, as a counter or as the generator's output.
struct Bits128 {
  std::uint64_t low;
  std::uint64_t high;
};

WEFT_PORTABLE constexpr Bits128 philox(std::uint64_t key, Bits128 counter) {
  constexpr std::uint64_t word = 0xFFFFFFFF;
#ifndef __CUDACC__
#pragma GCC unroll 10  // so that a loop around it is the one that vectorises
#endif
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t first = 0xD2511F53 * (counter.low & word);
    const std::uint64_t second = 0xCD9E8D57 * (counter.high & word);
    const std::uint64_t first_key = (key + round * 0x9E3779B9) & word;
    const std::uint64_t second_key = ((key >> 32) + round * 0xBB67AE85) & word;
    counter = {((second >> 32) ^ (counter.low >> 32) ^ first_key) | (second << 32),
               ((first >> 32) ^ (counter.high >> 32) ^ second_key) | (first << 32)};
  }
  return counter;
}

/// What a sequence of random numbers is for. Sequences for different purposes are independent.
enum class Purpose : std::uint8_t {
  tensors,
  shuffling,
  augmentation,
  gradient_check,
  layers,
  patches,
  directions,
  substitutes
};

/// The key of an endless sequence of random numbers: `RandomKey(seed, purpose)[epoch][sample]`.
class RandomKey {
 public:
  WEFT_PORTABLE constexpr RandomKey(std::uint64_t seed, Purpose purpose)
      : key_(philox(seed, {static_cast<std::uint64_t>(purpose), 2}).low) {}

  /// An independent sequence for each `index`.
  WEFT_PORTABLE constexpr RandomKey operator[](std::uint64_t index) const {
    RandomKey child = *this;
    child.key_ = philox(key_, {index, 1}).low;
    return child;
  }

  WEFT_PORTABLE constexpr Bits128 bits(std::uint64_t index) const {
    return philox(key_, {index, 0});
  }
  /// In [0, 1).
  WEFT_PORTABLE constexpr double uniform(std::uint64_t index) const {
    return fraction(bits(index).low);
  }
  /// Of mean 0 and variance 1, by the Box-Muller transform.
  WEFT_PORTABLE double normal(std::uint64_t index) const { return normal_from(bits(index)); }

  WEFT_PORTABLE static double normal_from(Bits128 random) {
    return std::sqrt(-2 * series::log(1 - fraction(random.low))) *
           series::cos_of_turns(fraction(random.high));
  }

  /// The top 53 bits. They go in two parts, since AVX2 converts only 32-bit integers.
  WEFT_PORTABLE static constexpr double fraction(std::uint64_t random) {
    return static_cast<int>(random >> 38) * 0x1p-26 +
           static_cast<int>(random >> 11 & 0x7FFFFFF) * 0x1p-53;
  }

 private:
  std::uint64_t key_;
};

enum class Distribution : std::uint8_t { uniform, normal };

/// An element of a random tensor, from the bits at its index: the f64 draw, rounded to `T`.
template <class T>
WEFT_PORTABLE T draw(Distribution distribution, Bits128 bits) {
  if (distribution == Distribution::normal) return static_cast<T>(RandomKey::normal_from(bits));
  const auto value = static_cast<T>(RandomKey::fraction(bits.low));
  return value < 1 ? value : static_cast<T>(1 - 0x1p-24);  // f32 can round up to 1
}

}  // namespace weft
