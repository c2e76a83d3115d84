// What must be the same on several ranks for the gradient to be one process's, and its comparison.
//
// An op that relies on such a thing, as a batch norm does on its statistics, attaches an invariant
// to its result. Later ops pass it on, and it is compared in the exchange that opens a backward
// pass. Checksums take time, so ops make them only in the first passes, at a line that is new, and
// now and then.
#pragma once

#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "autograd/engine/tape.h"
#include "tensor/fail.h"

namespace weft {

struct Traits;

/// Thrown on all the ranks of a group together, which leaves it usable.
struct Refusal : Error {
  using Error::Error;
};

/// Stands for an array's elements, up to rounding. On a GPU, making one does not wait.
class Checksum {
 public:
  /// The same for all arrays, and so for an invariant that has only an `exact` part.
  Checksum() = default;
  explicit Checksum(const Array& x);

 private:
  friend class Comparison;
  Array sums_;  // a random projection, and the sum of squares
  std::uint64_t shape_ = 0;
  double tolerance_ = 0;
};

struct Invariant {
  enum class Scope : std::uint8_t {
    pass,   ///< holds within one backward pass
    loss,   ///< the same, unless `accumulate` gives the pass's weight
    batch,  ///< also holds between the passes that are accumulated
  };

  std::string what;
  const char* remedy = "";
  /// Those with one key are compared. A rank that has none with the key does not take part.
  std::uint64_t key = 0;
  Checksum value = {};
  std::uint64_t exact = 0;
  /// If this is equal everywhere, the values may differ.
  double alternative = NAN;
  /// The ranks to compare, or null for all those of the pass.
  const ProcessGroup* group = nullptr;
  Scope scope = Scope::pass;
  /// Shared by the copies of one that tensors carry.
  std::shared_ptr<std::atomic<bool>> was_compared = {};
};

std::uint64_t key_of(const auto&... parts) {
  return std::hash<std::string>()((fmt::format("{} ", parts) + ...));
}

// When to make checksums.

/// Whether the pass or step with this number, counted from 0, is one that is checked.
bool is_due(std::uint64_t number);
/// The passes on this thread since the last `restart_checks`. The ranks agree on it as they go.
std::uint64_t& passes_checked();
/// For a placement or a load, after which the next pass counts as the first.
void restart_checks();
void count_pass();
/// Whether this pass is due, or is the first to use that line.
bool is_due_at(Source where);
/// The same for an op, of which only so many at one line are checked in one pass.
bool checks_at(Source where);

// Invariants that tensors carry.

/// `x`, carrying one more.
Tensor with_invariant(const Tensor& x, Invariant invariant);
/// `result`, carrying the invariant that a `summary` of the batch is the same on all the ranks of a
/// pass, and in all its micro-batches. A group narrows that to its ranks.
Tensor of_whole_batch(const Tensor& result, const char* what, Source where,
                      const std::function<Tensor()>& summary, const ProcessGroup* group = nullptr,
                      std::uint64_t identity = 0);
/// Gives an op's result what its inputs carry.
void pass_on(const Traits& traits, Source where, std::span<const Tensor> inputs, Tensor& result);
/// Those that have not been compared yet, and with `only` just those for that group.
std::vector<Invariant> invariants_of(const Tensor& x, const ProcessGroup* only = nullptr);
void mark_compared(const std::vector<Invariant>& invariants);

/// What a group keeps from one comparison to the next.
struct GroupChecks {
  struct Download {
    Invariant invariant;
    std::function<void(void*)> finish;
  };
  /// Checksums on their way from a GPU: those of the last few passes, the newest at the back.
  std::deque<std::vector<Download>> downloads{3};
  std::int64_t writes = 0;  ///< to the variables, when they were last found equal
  RandomSequence random;    ///< at the last pass
  std::mutex mutex;         ///< for `modes`, since threads may share a module
  std::map<std::uint64_t, Invariant> modes;
};

/// One exchange of invariants in one group.
class Comparison {
 public:
  Comparison(ProcessGroup& group, Source where) : group_(group), where_(where) {}

  /// A checksum on a GPU is compared a few passes later, unless the host `waits`.
  void add(const Invariant& invariant, bool waits = passes_checked() == 0);
  /// Adds the checksums that earlier passes left on a GPU. Call it once in each pass.
  void add_downloads();

  /// For a collective to carry. `numbers` go along without being compared.
  std::string encode(const std::vector<double>& numbers = {}) const;
  /// Takes every rank's `encode`, and returns their numbers. Throws on all ranks if they differ.
  std::vector<std::vector<double>> compare(const std::vector<std::string>& all) const;
  /// Both, around a collective of its own.
  std::vector<std::vector<double>> run(const char* name, const std::vector<double>& numbers = {});

 private:
  struct Entry {
    std::uint64_t key;
    std::uint64_t exact;
    double value;
    double slack;
    double alternative;
  };
  void add_entry(const Invariant& invariant, std::uint64_t key, std::array<double, 2> sums);
  [[noreturn]] void refuse(std::uint64_t key, int first, int second) const;

  ProcessGroup& group_;
  Source where_;
  std::vector<Entry> entries_;
  std::vector<std::pair<std::string, const char*>> texts_;  // of each entry
};

}  // namespace weft
