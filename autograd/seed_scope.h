#pragma once

#include <cstdint>

namespace weft {

/// The state behind `rand` and `randn`.
struct RandomSequence {
  std::uint64_t seed = 0;
  std::uint64_t drawn = 0;
};

RandomSequence random_sequence();
/// Returns the one before.
RandomSequence replace_sequence(RandomSequence next);

/// `manual_seed` for as long as it lives. The program's own sequence then goes on where it was.
class SeedScope {
 public:
  explicit SeedScope(std::uint64_t seed);
  SeedScope(const SeedScope&) = delete;
  SeedScope& operator=(const SeedScope&) = delete;
  ~SeedScope();

 private:
  RandomSequence outer_;
};

}  // namespace weft
