#pragma once

#include <cstdint>
#include <optional>

namespace weft {

/// The state behind `rand` and `randn`.
struct RandomSequence {
  std::uint64_t seed = 0;
  std::uint64_t drawn = 0;
};

RandomSequence random_sequence();
/// Returns the one before.
RandomSequence replace_sequence(RandomSequence next);

/// Gives this thread a sequence of its own for as long as it lives. The program's, which other
/// threads may be drawing from, is left alone.
class SeedScope {
 public:
  explicit SeedScope(std::uint64_t seed);
  SeedScope(const SeedScope&) = delete;
  SeedScope& operator=(const SeedScope&) = delete;
  ~SeedScope();

 private:
  std::optional<RandomSequence> outer_;
};

}  // namespace weft
