#pragma once

#include <cstdint>
#include <random>

namespace weft::test {

/// A property test's choices. They leave weft's own random sequence alone.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  int below(std::int64_t count) { return static_cast<int>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace weft::test
