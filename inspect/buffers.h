#pragma once

#include <map>

#include "inspect/transcript.h"
#include "tensor/array.h"

namespace weft::inspect {

/// Numbers the blocks of memory that the tape and the gradients use, and sees when they are freed.
class Buffers {
 public:
  enum class Kind : std::uint8_t { variable, saved, gradient };

  /// A block keeps the kind that it was first seen as. Only a variable's own has no number.
  int number_of(const Array& x, Kind kind);
  /// Notes in the step what has been freed since the last one, and how much is left.
  void take_stock(Step& step);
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
