#include <weft/autograd/custom_op.h>

#include <mutex>
#include <set>

#include "autograd/engine/autocast.h"
#include "autograd/engine/tape.h"
#include "tensor/fail.h"

namespace weft {
namespace {

/// A record keeps only a pointer to its op's name.
const char* lasting(const std::string& name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names.insert(name).first->c_str();
}

void check_shares(const char* op, const Pullback& p, const std::vector<Tensor>& inputs,
                  const Contributions& shares) {
  if (shares.size() != inputs.size())
    fail("backward: the rule of {} gave {} gradients for {} inputs", op, shares.size(),
         inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!p.wants(i)) continue;
    if (!shares[i].defined())
      fail("backward: the rule of {} gave no gradient for input {}, which is tracked", op, i);
    if (shares[i].dtype() != inputs[i].dtype() || shares[i].device() != inputs[i].device()) {
      fail("backward: the rule of {} gave {} on {} for an input of {} on {}", op, shares[i].dtype(),
           shares[i].device(), inputs[i].dtype(), inputs[i].device());
    }
  }
}

/// What a rule computes from raw numbers is no function of them on the tape. So this puts a record
/// there that throws, if a later pass comes by.
Tensor not_differentiable(const char* op, Source where, const Tensor& share,
                          const std::vector<Tensor>& sources) {
  return record(
      op, where, array_of(share), sources, Save::nothing, [op](const Pullback&) -> Contributions {
        fail(
            "backward: the rule of {} reads the elements of a tracked tensor, so its "
            "derivative is unknown; write it with ops, and detach() what it only inspects",
            op);
      });
}

}  // namespace

Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                 const std::function<Tensor(const std::vector<Tensor>&)>& forward, CustomRule rule,
                 Source where) {
  const char* op = lasting(name);
  if (!forward) fail("{}: needs a forward function", op);
  if (MixedPrecision::is_on()) {  // the rule will run outside the scope, so the forward must too
    const std::vector<Tensor> wide = autocast_f32(inputs, where);
    const MixedPrecision in_full(false);
    return custom_op(name, wide, forward, std::move(rule), where);
  }
  std::vector<Tensor> detached = inputs;
  for (Tensor& input : detached) input = input.defined() ? detach(input) : input;
  const Tensor output = forward(detached);
  if (is_recorded(output)) {
    fail(
        "{}: its forward uses a tracked tensor that is not among its inputs, whose gradient would "
        "be lost; pass it as one, or detach() it",
        op);
  }
  if (!rule || !is_floating(output.dtype()))
    return record(op, where, array_of(output), inputs, Save::nothing, nullptr);
  return record(op, where, array_of(output), inputs, Save::everything,
                [op, where, count = inputs.size(), rule = std::move(rule)](const Pullback& p) {
                  std::vector<Tensor> saved(count);
                  for (std::size_t i = 0; i < count; ++i) saved[i] = p.input(i);
                  const std::uint64_t reads = reads_of_recorded_tensors();
                  Contributions shares = rule(saved, p.output(), p.gradient());
                  check_shares(op, p, saved, shares);
                  if (reads == reads_of_recorded_tensors()) return shares;
                  saved.push_back(p.gradient());
                  for (Tensor& share : shares) {
                    if (share.defined()) share = not_differentiable(op, where, share, saved);
                  }
                  return shares;
                });
}

}  // namespace weft
