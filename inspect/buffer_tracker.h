#pragma once

#include <map>

#include "inspect/tape_log.h"
#include "tensor/array.h"

namespace weft::inspect {

/// Numbers the blocks of memory that the tape and the gradients use, and sees when they are freed.
class BufferTracker {
 public:
  enum class Kind : std::uint8_t { variable, saved, gradient };

  /// A block keeps the kind that it was first seen with. A variable's own block has the number -1.
  int number_of(const Array& x, Kind kind) {
    if (!x.defined()) return -1;
    const auto [memory, bytes] = x.watch_memory();
    const int next = kind == Kind::variable ? -1 : static_cast<int>(bytes_.size());
    const auto [found, is_new] = alive_.emplace(memory, Block{next, kind});
    if (is_new && next >= 0) {
      bytes_.push_back(bytes);
      totals_[kind] += bytes;
    }
    return found->second.number;
  }

  /// Stores in the step which blocks were freed since the last step, and how many bytes remain.
  void measure_memory(Step& step) {
    // Looking at every block after every step would take quadratic time on a long tape.
    constexpr std::size_t blocks_per_step = 4096;
    if (++steps_unchecked_ * blocks_per_step >= alive_.size() || step.kind == "result") {
      steps_unchecked_ = 0;
      std::erase_if(alive_, [&](const auto& entry) {
        const auto& [memory, block] = entry;
        if (!memory.expired()) return false;
        if (block.number >= 0) {
          step.freed.push_back(block.number);
          totals_[block.kind] -= bytes_[block.number];
        }
        return true;
      });
      std::ranges::sort(step.freed);
    }
    step.saved_bytes = totals_[Kind::saved];
    step.gradient_bytes = totals_[Kind::gradient];
  }

  const std::vector<std::int64_t>& bytes() const { return bytes_; }

 private:
  struct Block {
    int number;
    Kind kind;
  };

  std::map<std::weak_ptr<const void>, Block, std::owner_less<>> alive_;
  std::vector<std::int64_t> bytes_;
  std::map<Kind, std::int64_t> totals_;
  std::size_t steps_unchecked_ = 0;
};

}  // namespace weft::inspect
