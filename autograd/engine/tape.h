// The tape. An op computes its value and calls `record`, which notes where the inputs came from and
// the rule that takes a gradient back to them. backward.cpp replays those records in reverse.
//
// No list holds the records. A tensor keeps its record alive, and a record those of its inputs, so
// a record that nothing can reach is freed at once. Their numbers give the tape its order.
#pragma once

#include <weft/autograd/tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "tensor/array.h"

namespace weft {

class UnshardScope;
class ProcessGroup;
class Pullback;
class Recomputation;
struct BackwardCache;
struct Record;
struct Variable;
using detail::TensorImpl;

/// What a rule returns: for each input, its share of the gradient. Only the engine adds them up.
using Contributions = std::vector<Tensor>;
using Rule = std::function<Contributions(const Pullback&)>;

/// Which values a rule will read. The tape keeps no others.
enum class Save : std::uint8_t {
  nothing,
  output,
  inputs,
  factors,  ///< of a product: an input is kept only if another one is tracked
  everything,
};

/// Where a saved view of a sharded variable will lie when that is gathered again; see loan.h.
struct SavedShardRef {
  std::shared_ptr<const Array> whole;
  std::ptrdiff_t offset = 0;

  /// `value`, with its memory back if this is a claim on it.
  Array redeemed(const Array& value) const {
    return whole ? value.in_memory_of(*whole, offset) : value;
  }
};

/// One input of a record.
struct Edge {
  std::shared_ptr<Record> source;  ///< null if the input is not tracked
  Array value;                     ///< only its outline, unless it was saved
  SavedShardRef claim;
};

struct Record {
  Record(const char* name, Source line, Array value);
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record();

  /// Lets go of the rule, the saved values and the records before this one.
  void free();
  bool is_freed() const { return !rule && !variable; }

  static std::uint64_t next_number();

  std::uint64_t number;  ///< greater than that of every input
  const char* op;
  Source where;
  Array output;  ///< only its outline, unless it was saved
  std::vector<Edge> edges;
  Rule rule;

  /// What gives the saved values back, if `recompute` has dropped them.
  std::shared_ptr<Recomputation> recomputation;
  /// That of the sharded module which made this record.
  std::shared_ptr<UnshardScope> loan;

  /// For a leaf, which has no rule.
  std::unique_ptr<Variable> variable;

  /// For a collective: the ranks that must run its rule together, and its number among them.
  std::shared_ptr<ProcessGroup> group;
  std::uint64_t ticket = 0;
  const char* collective =
      nullptr;  ///< which one, where `op` is the loss or the like that called it
};

/// What a `Tensor` points to.
struct WEFT_API detail::TensorImpl {
  Array value;                     ///< only its outline, while a sharded variable is not gathered
  std::shared_ptr<Record> record;  ///< null for a constant
  bool is_variable = false;
  std::shared_ptr<BackwardCache> memory;  ///< what `backward` remembers for this loss

  static TensorImpl& of(const Tensor& x);
  /// Whether there is no other copy of this tensor.
  static bool is_only_copy(const Tensor& x) { return x.impl_.use_count() == 1; }
  static Tensor make(Array value, std::shared_ptr<Record> record, bool is_variable = false);
};

/// A collective. The variable stays whole until it is next written or lent.
WEFT_API const Array& gather_for_op(const Tensor& sharded);

inline const Array& array_of(const Tensor& x) {
  const TensorImpl& impl = TensorImpl::of(x);
  return impl.is_variable && !impl.value.defined() ? gather_for_op(x) : impl.value;
}
inline Tensor constant(Array value) { return TensorImpl::make(std::move(value), nullptr); }

/// Whether an op on `x` would be recorded now.
bool is_recorded(const Tensor& x);
/// How often this thread has read the elements of a tensor that `is_recorded`.
std::uint64_t reads_of_recorded_tensors();

/// Returns `value` as the result of `op` on `inputs`, and puts the op on the tape if any of them is
/// tracked. An input may be undefined. An op with no rule refuses a tracked input.
WEFT_API Tensor record(const char* op, Source where, Array value, const std::vector<Tensor>& inputs,
                       Save save, Rule rule);

/// Turns recording on or off for this thread, for as long as it lives.
class Recording {
 public:
  explicit Recording(bool on);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  static bool is_on();

 private:
  bool was_on_;
};

/// What a rule sees. Saved values come back with their places on the tape, so a rule that is
/// written with ordinary ops can be differentiated in turn.
class Pullback {
 public:
  Pullback(const std::shared_ptr<Record>& record, Tensor gradient, const std::vector<bool>& wanted)
      : record_(record), gradient_(std::move(gradient)), wanted_(wanted) {}

  /// The gradient at the op's output.
  const Tensor& gradient() const { return gradient_; }
  Tensor output() const;
  Tensor input(std::size_t index) const;
  /// An input's shape, which is there whether or not the input was saved.
  const Shape& shape(std::size_t index) const { return record_->edges[index].value.shape(); }
  /// Whether the input needs a contribution. For the others a rule may return an undefined tensor.
  bool wants(std::size_t index) const { return wanted_[index]; }

  /// Takes a function for each input, and calls those whose input needs a contribution.
  Contributions each(const auto&... shares) const {
    Contributions all;
    all.reserve(sizeof...(shares));
    (all.push_back(wants(all.size()) ? shares() : Tensor()), ...);
    return all;
  }

  /// The contributions by way of a fused op's plain twin, which computes the same function of the
  /// saved inputs from simple ops. Unlike a fused kernel's, they can be differentiated again. It
  /// also serves an op that saves memory by computing its steps once more.
  Contributions through(const std::function<Tensor(const std::vector<Tensor>&)>& twin) const;

 private:
  const std::shared_ptr<Record>& record_;
  Tensor gradient_;
  const std::vector<bool>& wanted_;
};

/// "file:line", for errors.
WEFT_API std::string to_string(Source where);

}  // namespace weft
