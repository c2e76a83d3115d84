#pragma once

#include "tensor/fail.h"

namespace weft::dist {

/// While one lives, its thread computes a micro-batch whose gradient must be exact.
class ExactChunk {
 public:
  [[nodiscard]] explicit ExactChunk(bool on) : was_on_(std::exchange(is_on(), on)) {}
  ExactChunk(const ExactChunk&) = delete;
  ExactChunk& operator=(const ExactChunk&) = delete;
  ~ExactChunk() { is_on() = was_on_; }

  /// For an op that takes statistics of the batch.
  static void refuse(const char* op) {
    if (!is_on()) return;
    fail(
        "in_micro_batches: {} needs the whole batch at once; use a norm of each sample, or accept "
        "each chunk's statistics with {{.per_chunk_statistics = true}}",
        op);
  }

 private:
  static bool& is_on() {
    thread_local bool on = false;
    return on;
  }

  bool was_on_;
};

}  // namespace weft::dist
