// What the tape and the engine tell to whoever watches this thread: `inspect::Recorder`.
// With nobody watching, each of these calls is a test of a null pointer.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <map>

#include "autograd/engine/gradient_table.h"

namespace weft {
namespace detail {
struct ModuleCall;
}

/// A module that is being called. Modules are told apart by their addresses.
struct detail::ModuleCall {
  const void* module;
  std::string type;
  Source where;
  bool is_barrier;
  /// Those below it, by their names within it.
  std::map<const void*, std::string> modules;
  NamedTensors variables;
};
using detail::ModuleCall;

/// One contribution, on its way into a record's gradient.
struct Delivery {
  const Record& to;
  const Tensor& contribution;
  const Tensor& sum;
  std::int64_t awaited;  ///< the contributions that are still to come
};

class Observer {
 public:
  virtual ~Observer() = default;

  virtual void entered(const ModuleCall& call) = 0;
  virtual void left() = 0;
  virtual void recorded(const std::shared_ptr<Record>& record, const Array& value,
                        std::span<const Tensor> inputs) = 0;
  virtual void made_global(const Tensor& x) = 0;
  virtual void gathers_global(const Tensor& x, Source where) = 0;

  /// Returns whether it wants to hear of the pass. A rule may run one of its own, within another.
  virtual bool pass_begins(const std::shared_ptr<Record>& root, bool is_recorded) = 0;
  virtual void gathers(const ProcessGroup& group) = 0;
  /// A mean over a rank's own rows has a `divisor`, which takes the place of its denominator.
  virtual void rule_begins(const Record& record, const Tensor& gradient, const Array* divisor) = 0;
  virtual void delivered(const Delivery& delivery) = 0;
  virtual void bucket_starts(const ProcessGroup& group,
                             const std::vector<std::shared_ptr<Record>>& leaves,
                             std::int64_t bytes) = 0;
  virtual void finished(const GradientTable& result) = 0;
  /// Also after a pass that has failed.
  virtual void pass_ends() = 0;
};

/// A pass's observer, if it has one.
class ObservedPass {
 public:
  ObservedPass(const std::shared_ptr<Record>& root, bool is_recorded)
      : listens_(observer_ != nullptr && observer_->pass_begins(root, is_recorded)) {}
  ObservedPass(const ObservedPass&) = delete;
  ObservedPass& operator=(const ObservedPass&) = delete;
  ~ObservedPass() {
    if (observer_ != nullptr) observer_->pass_ends();
  }

  explicit operator bool() const { return listens_; }
  Observer* operator->() const { return observer_; }

 private:
  Observer* observer_ = context().active.observer;
  bool listens_;
};

}  // namespace weft
