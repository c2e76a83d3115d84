#pragma once

#include <weft/dist/group.h>

namespace weft::dist {

/// While one lives, this rank waits a day for the others, as long work such as an evaluation needs.
/// A rank that dies is still noticed at once.
class LongTimeout {
 public:
  [[nodiscard]] explicit LongTimeout(Group group);
  LongTimeout(const LongTimeout&) = delete;
  LongTimeout& operator=(const LongTimeout&) = delete;
  ~LongTimeout();

 private:
  Group group_;
  std::chrono::milliseconds usual_ = {};
};

}  // namespace weft::dist
