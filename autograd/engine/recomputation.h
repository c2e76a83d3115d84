// The two runs of a function under `recompute`. The first records an ordinary tape, and then drops
// what that has saved. The second records it again, and hands the values over. So the engine,
// the buckets and the other ranks see the tape that they would without `recompute`.
#pragma once

#include <any>
#include <array>
#include <functional>

#include "autograd/engine/tape.h"

namespace weft {

class Recomputation {
 public:
  static Tensor run_first(std::function<Tensor()> function);
  /// Gives the first run's records their values back, unless they have them.
  void run_again();

  // The tape tells these to the run that is under way on its thread, if there is one.
  static void note(const std::shared_ptr<Record>& record);
  static void note_variable(const std::shared_ptr<TensorImpl>& impl);
  static void note_unshard(const std::shared_ptr<UnshardScope>& unshard);
  /// Throws in the second run if a tensor that the function captured has changed since the first.
  void note_constants(std::span<const Tensor> inputs);

  /// 0 outside any.
  static std::uint64_t running_number() { return running() != nullptr ? running()->number_ : 0; }
  static bool is_running_again();
  /// The first run's calls of sharded modules, which must be gathered again before the second.
  const std::vector<std::shared_ptr<UnshardScope>>& unshards() const { return unshards_; }

  /// `compute()`, for what must not happen twice, such as a draw or a collective. A second run gets
  /// the result of the first.
  template <class Compute>
  static auto once(const Compute& compute) {
    using Result = decltype(compute());
    Recomputation* const self = running();
    if (self == nullptr) return compute();
    return std::any_cast<Result>(self->result_of(compute, typeid(Result)));
  }

 private:
  /// A variable, and what it was when the first run met it.
  struct Snapshot {
    std::shared_ptr<TensorImpl> impl;
    Array value;
    bool trainable;
    SavedShardRef shard_ref = {};

    void swap();
  };

  static Recomputation*& running() { return context().active.recomputation; }
  Tensor run();
  std::any result_of(const std::function<std::any()>& compute, const std::type_info& type);
  void hand_over(const Record& second, Record& original) const;
  [[noreturn]] static void refuse(const std::string& difference);

  std::function<Tensor()> function_;
  Context context_;  // at the start of the first run
  std::uint64_t number_ = 0;
  bool is_second_ = false;
  std::vector<Array> captured_;  // the constants that the first run used, and did not make
  // The numbers that recorded ops took, in each run.
  std::array<std::vector<double>, 2> numbers_;
  std::vector<Snapshot> variables_;
  std::vector<std::shared_ptr<UnshardScope>> unshards_;
  std::vector<std::any> results_;
  std::size_t next_result_ = 0;
  std::vector<std::shared_ptr<Record>> recorded_;  // by the run that is under way
  std::vector<std::weak_ptr<Record>> originals_;
  std::uint64_t first_number_ = 0;
};

}  // namespace weft
