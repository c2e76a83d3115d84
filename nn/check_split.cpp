#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/nn/check_split.h>

#include <ostream>

#include "autograd/distributed/sharding.h"
#include "autograd/engine/context.h"
#include "autograd/engine/gradient_table.h"
#include "nn/splits.h"
#include "tensor/fail.h"

namespace weft::nn {
namespace {

dist::Share own_rows(std::int64_t count, const dist::Group& group, const SplitOptions& options) {
  if (!options.splits_batch) return {0, count};
  if (!options.shares.empty()) return rows_by_shares("check_split", options.shares, count, group);
  const auto start = [&](std::int64_t rank) {  // for shares in the proportions 1, 3, 5 and so on
    return count * rank * rank / group.size() / group.size();
  };
  return {start(group.rank()), start(group.rank() + 1)};
}

/// Each parameter's whole gradient, on the CPU. One that is absent counts as zeros.
NamedTensors by_name(const Gradients& gradients, const Module& model) {
  const Gradients reduced =
      reduce_for("check_split", gradients, model.parameters(), Source::current());
  NamedTensors all;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const Tensor whole = reduced.contains(parameter) ? dist::whole_gradient(reduced, parameter)
                                                     : saved_zeros(parameter);
    all.add(name, detach(whole).to(Device::cpu()));
  }
  return all;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const SplitCheck& check) {
  return out << (check.passed()
                     ? fmt::format("The gradients agree, with a gap of {:.1e}", check.gap)
                     : fmt::format("The gradients differ, first at '{}', with a gap of {:.1e}",
                                   check.first_difference, check.gap));
}

SplitCheck check_split(const std::function<std::unique_ptr<Module>(const dist::Group&)>& build,
                       const std::function<Gradients(Module&, const Portion&)>& step,
                       const std::vector<Tensor>& batch, const dist::Group& group,
                       const SplitOptions& options) {
  if (group.size() == 1 && !options.micro_batch)
    fail(
        "check_split: one rank without micro-batches splits nothing; start the program with `weft "
        "run -n 3`");
  if (!(options.tolerance >= 0))
    fail("check_split: the tolerance must not be negative, got {}", options.tolerance);
  if (batch.empty()) fail("check_split: the batch holds no tensor");
  std::vector<Tensor> shared;
  for (const Tensor& x : batch) {
    if (x.ndim() == 0 || x.shape()[0] != batch[0].shape()[0])
      fail(
          "check_split: the batch's tensors must all have the same number of rows, got shapes {} "
          "and {}",
          batch[0].shape(), x.shape());
    shared.push_back(
        dist::broadcast(is_floating(x.dtype()) ? detach(x).to(DType::f64) : detach(x), group));
  }

  NamedTensors start;
  const auto run = [&](Portion portion, bool is_split) {
    const SeedScope seed(0);
    const std::unique_ptr<Module> model = build(portion.group);
    model->to(DType::f64);
    model->to(batch[0].device());
    if (is_split) {
      model->load_state_dict(start);
      options.shard ? model->shard(group) : model->replicate(group);
    } else {
      for (const auto& [name, value] : model->state_dict())
        start.add(name, dist::broadcast(value, group));
      model->load_state_dict(start);
    }
    for (const Tensor& x : shared)
      portion.batch.push_back(slice(x, 0, portion.rows.begin, portion.rows.end));
    return RunResults{{gradient_quantity, by_name(step(*model, portion), *model)}};
  };
  const std::int64_t count = batch[0].shape()[0];
  const dist::Share rows = own_rows(count, group, options);
  const RunResults whole = run({{}, {0, count}, {}, {}}, false);
  const RunResults split = run({group, rows, {}, options.micro_batch}, true);
  return compare_runs("check_split", whole, split, group, options.tolerance).at(gradient_quantity);
}

}  // namespace weft::nn
