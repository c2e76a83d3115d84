// The tape. `apply` makes a record of each primitive that has a tracked input: where its inputs
// came from, and the values that its rule will read. backward.cpp replays the records in reverse.
//
// No list holds the records. A tensor keeps its record alive, and a record those of its inputs, so
// a record that nothing can reach is freed at once. Their numbers give the tape its order.
#pragma once

#include <weft/autograd/tensor.h>

#include <memory>
#include <vector>

#include "autograd/engine/context.h"
#include "tensor/array.h"

namespace weft {

class Primitive;
class ProcessGroup;
struct BackwardCache;
struct Carried;
struct GlobalValue;
struct Record;
struct Variable;
using detail::TensorImpl;

/// What a rule returns: for each input, its contribution to that input's gradient. Only the engine
/// adds them up.
using Contributions = std::vector<Tensor>;

/// Where a saved view of a sharded variable will lie when that is gathered again; see unshard.h.
struct SavedShardRef {
  std::shared_ptr<const Array> whole;
  std::ptrdiff_t offset = 0;

  /// `value`, with its memory back if this refers to it.
  Array resolve(const Array& value) const {
    return whole ? value.in_memory_of(*whole, offset) : value;
  }
};

/// One input of a record.
struct Edge {
  std::shared_ptr<Record> source;  ///< null if the input is not tracked
  Array value;                     ///< only its metadata, unless it was saved
  SavedShardRef shard_ref;
};

struct Record {
  Record(const char* name, Source line, Array value);
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record();

  /// Lets go of the primitive, the saved values and the records before this one.
  void free();
  bool is_freed() const { return !primitive && !variable; }

  static std::uint64_t next_number();

  std::uint64_t number;  ///< greater than that of every input
  const char* op;
  Source where;
  Array output;  ///< only its metadata, unless it was saved
  std::vector<Edge> edges;
  std::shared_ptr<const Primitive> primitive;
  std::unique_ptr<Array> auxiliary;  ///< see `Arrays`

  /// What gives the saved values back, if `recompute` has dropped them.
  std::shared_ptr<Recomputation> recomputation;
  /// The call of a sharded module that made this record, if any.
  std::shared_ptr<UnshardScope> unshard;

  /// For a leaf, which has no primitive.
  std::unique_ptr<Variable> variable;

  /// For a collective: the ranks that must run its rule together, and its number among them.
  std::shared_ptr<ProcessGroup> group;
  std::uint64_t ticket = 0;
  const char* collective = nullptr;  ///< see `Traits`
  /// The ranks that share its plain inputs; see `SharedScope`.
  std::shared_ptr<ProcessGroup> shared_by;

  /// Its output and its constant factor, where those are scalars. Ranks compare the terms of their
  /// losses by these, so they are kept only in a process that has a group.
  struct Scalars {
    Array output;
    Array constant;
  };
  std::unique_ptr<Scalars> scalars;
};

/// What a `Tensor` points to.
struct WEFT_API detail::TensorImpl {
  Array value;  ///< only its metadata, if it is global, or sharded and not gathered
  std::shared_ptr<Record> record;  ///< null for a constant
  bool is_variable = false;
  std::shared_ptr<BackwardCache> cache;         ///< what `backward` remembers for this loss
  std::shared_ptr<GlobalValue> global = {};     ///< see distributed/global.h
  std::shared_ptr<const Carried> carried = {};  ///< see distributed/invariants.h
  /// For a random tensor, and what follows from it element by element: 1 + the next record's number
  /// when it was drawn.
  std::uint64_t drawn_at = 0;
  std::uint64_t made_in = 0;  ///< the number of the recomputation that made it, if one did

  static TensorImpl& of(const Tensor& x);
  /// Null for an undefined tensor. A recomputation does not count this as a use.
  static const TensorImpl* peek(const Tensor& x) { return x.impl_.get(); }
  /// Whether there is no other copy of this tensor.
  static bool is_only_copy(const Tensor& x) { return x.impl_.use_count() == 1; }
  static Tensor make(Array value, std::shared_ptr<Record> record, bool is_variable = false);
};

/// A collective. The variable stays whole until it is next written, or its module is called.
WEFT_API const Array& gather_for_op(const Tensor& sharded);
/// A collective. The array lasts until the tensor is next read.
WEFT_API const Array& gather_global(const Tensor& x);

inline bool is_global(const Tensor& x) { return x.defined() && TensorImpl::peek(x)->global; }
/// The shape, dtype and device, for which nothing need be gathered.
inline const Array& meta_of(const Tensor& x) { return TensorImpl::of(x).value; }
inline const Array& array_of(const Tensor& x) {
  const TensorImpl& impl = TensorImpl::of(x);
  if (impl.global) return gather_global(x);
  return impl.is_variable && !impl.value.defined() ? gather_for_op(x) : impl.value;
}
inline Tensor constant(Array value) { return TensorImpl::make(std::move(value), nullptr); }

/// Whether an op on `x` would be recorded now.
bool is_recorded(const Tensor& x);

/// What a rule sees. Saved values come back with their records, so a rule that is
/// written with ordinary ops can be differentiated in turn.
class WEFT_API Pullback {
 public:
  Pullback(const std::shared_ptr<Record>& record, Tensor gradient, const std::vector<bool>& wanted,
           Tensor* sum = nullptr)
      : record_(record), gradient_(std::move(gradient)), wanted_(wanted), sum_(sum) {}

  /// The gradient at the op's output.
  const Tensor& gradient() const { return gradient_; }
  Tensor output() const;
  Tensor input(std::size_t index) const;
  /// What `forward` left in `Arrays::auxiliary`, or an undefined array.
  Array auxiliary() const { return record_->auxiliary ? *record_->auxiliary : Array(); }
  std::size_t input_count() const { return wanted_.size(); }
  /// An input's shape, strides, dtype and device, which are there whether or not it was saved.
  const Array& meta(std::size_t index) const { return record_->edges[index].value; }
  const Shape& shape(std::size_t index) const { return meta(index).shape(); }
  /// Whether the input needs a contribution. For the others a rule may return an undefined tensor.
  bool wants(std::size_t index) const { return wanted_[index]; }

  /// Takes from the engine the sum of the first input's earlier contributions, which the rule's
  /// must then include. It is undefined if there is none, or if the pass records or shows each sum.
  Tensor take_sum() const { return sum_ != nullptr ? std::exchange(*sum_, {}) : Tensor(); }

  /// Takes a function for each input, and calls those whose input needs a contribution.
  Contributions each(const auto&... functions) const {
    Contributions all;
    all.reserve(sizeof...(functions));
    (all.push_back(wants(all.size()) ? functions() : Tensor()), ...);
    return all;
  }

  /// The contributions by way of the primitive's plain twin, which runs on the saved inputs. Unlike
  /// a fused kernel's, they can be differentiated again.
  Contributions through_twin() const;

 private:
  const std::shared_ptr<Record>& record_;
  Tensor gradient_;
  const std::vector<bool>& wanted_;
  Tensor* sum_;
};

/// "file:line", for errors.
WEFT_API std::string to_string(Source where);

}  // namespace weft
