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
  int number_of(const Array& x, Kind kind);
  /// Stores in the step which blocks were freed since the last step, and how many bytes remain.
  void measure_memory(Step& step);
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
