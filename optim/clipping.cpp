#include <weft/autograd/ops.h>
#include <weft/optim/clipping.h>

#include "autograd/debug/profiler.h"
#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "tensor/backend.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft::optim {
namespace {

using Entries = std::vector<const GradientEntry*>;

/// The entries in an order that all ranks share, so that their norms have the same bits.
Entries in_shared_order(const GradientTable& table) {
  std::map<std::pair<std::uint64_t, std::int64_t>, const GradientEntry*> placed;
  Entries ordered;
  const GradientEntry* own = nullptr;
  bool has_shared = false;
  for (const auto& [number, entry] : table.entries) {
    const Placement* placement = placement_of(*entry.target);
    const bool is_shared = table.is_shared(*entry.target);
    has_shared |= is_shared;
    if (!is_shared && own == nullptr) own = &entry;
    if (placement != nullptr) {
      placed[{placement->group->id(), placement->slot}] = &entry;
    } else {
      ordered.push_back(&entry);
    }
  }
  if (has_shared && own != nullptr) {
    fail(
        "global_norm: the variable of shape {} is not replicated but others are, so each rank "
        "would get a different norm; replicate it, or leave it out with only()",
        own->value.shape());
  }
  for (const auto& [index, entry] : placed) ordered.push_back(entry);
  return ordered;
}

/// The sum over arrays that have one device and dtype, as an f64 scalar there.
Tensor sum_of_squares(const std::vector<Array>& arrays) {
  const Device device = arrays.front().device();
  if (has_fused(device, Fused::optimizers)) {
    const Array total = Array::empty({}, DType::f64, device);
    backend(device).sum_of_squares(arrays, total);
    return constant(total);
  }
  const Array squares = Array::empty({arrays.size(), 1}, DType::f64, device);
  for (std::int64_t i = 0; i < std::ssize(arrays); ++i)
    reduce_into(formulas::SumOfSquares{}, arrays[i], squares.slice(0, i, i + 1));
  return sum(constant(squares));
}

Tensor sum_of_squares(const Entries& entries, Device device) {
  // Gradients that one kernel can read. Their clipping factor is applied to their sum.
  struct Alike {
    Array factor;
    std::vector<Array> arrays;
  };
  std::vector<Alike> sets;
  for (const GradientEntry* entry : entries) {
    if (is_recorded(entry->value)) {
      fail(
          "global_norm: has no gradient, but is given differentiable gradients; compute their norm "
          "with ops, or call it under NoGrad");
    }
    if (entry->arrival.valid()) await(entry->arrival);
    const Array x = widened(array_of(entry->value));
    const Array factor = entry->factor.defined() ? array_of(entry->factor) : Array();
    auto set = std::ranges::find_if(sets, [&](const Alike& other) {
      return other.factor.data() == factor.data() && other.arrays[0].dtype() == x.dtype() &&
             other.arrays[0].device() == x.device();
    });
    if (set == sets.end()) set = sets.insert(set, {factor, {}});
    set->arrays.push_back(x.laid_out(x.memory_order()));
  }
  Tensor total;
  for (const auto& [factor, arrays] : sets) {
    Tensor squares = sum_of_squares(arrays);
    if (factor.defined()) squares = squares * square(constant(factor.to(DType::f64)));
    total = total.defined() ? total + squares.to(device) : squares.to(device);
  }
  return total.defined() ? total : constant(Array::full({}, 0, DType::f64, device));
}

/// Gives the entries of `table` that `some` has too an f64 factor, which is applied when they are
/// read.
void scale(GradientTable& table, const GradientTable& some, const Tensor& factor) {
  const Tensor narrow = factor.to(DType::f32);
  for (const auto& [number, unused] : some.entries) {
    GradientEntry& entry = table.entries.at(number);
    entry.value = entry.wait();
    entry.factor = (entry.value.dtype() == DType::f64 ? factor : narrow.to(entry.value.dtype()))
                       .to(entry.value.device());
  }
}

}  // namespace

Tensor global_norm(const Gradients& gradients, Source where) {
  const Span span("global_norm", Work::task);
  const Gradients reduced = reduce(gradients, where);
  const Entries entries = in_shared_order(GradientTable::of(reduced));
  const Device device = entries.empty() ? Device::cpu() : entries.front()->value.device();
  // A replicated gradient counts once, and a sharded one is summed over its shards.
  Entries whole;
  ByGroup<Entries> parts;
  ByGroup<Entries> shards_of_parts;
  for (const GradientEntry* entry : entries) {
    const ShardSpec* spec = shard_spec_of(*entry->target);
    if (const auto& variable = entry->target->variable; variable && variable->split_over) {
      parts[variable->split_over].push_back(entry);
    } else if (spec == nullptr) {
      whole.push_back(entry);
    } else {
      (spec->enclosing ? shards_of_parts : parts)[spec->group].push_back(entry);
    }
  }
  const auto summed = [&](ProcessGroup& group, const Tensor& squares) {
    return constant(group.sum("global_norm", where, array_of(squares)));
  };
  ByGroup<Tensor> squares;
  for (const auto& [group, own] : parts) squares[group] = sum_of_squares(own, device);
  for (const auto& [group, own] : shards_of_parts) {
    const Tensor of_part = summed(*group, sum_of_squares(own, device));
    Tensor& so_far = squares[partition_of(*own.front()->target)->group];
    so_far = so_far.defined() ? so_far + of_part : of_part;
  }
  Tensor total = sum_of_squares(whole, device);
  for (const auto& [group, own] : squares) total = total + summed(*group, own);
  return sqrt(total);
}

Gradients clip_by_norm(const Gradients& gradients, double limit, Source where) {
  if (!(limit > 0)) fail("clip_by_norm: the limit must be positive, got {}", limit);
  const Span span("clip_by_norm", Work::task);
  const Gradients reduced = reduce(gradients, where);
  // The factor stays on the device, so the host need not wait to learn whether it is 1.
  const Tensor excess = global_norm(reduced, where) / limit;
  const Tensor factor = 1 / constant(map("clip_by_norm", formulas::Maximum{}, array_of(excess),
                                         Array::number(1, DType::f64)));

  GradientTable clipped = GradientTable::of(reduced);
  scale(clipped, GradientTable::of(reduced), factor);
  return GradientTable::make(std::move(clipped));
}

Gradients clip_groups_by_norm(const Gradients& gradients,
                              const std::vector<std::vector<Tensor>>& groups, double limit,
                              Source where) {
  if (!(limit > 0)) fail("clip_groups_by_norm: the limit must be positive, got {}", limit);
  const Span span("clip_groups_by_norm", Work::task);
  const Gradients reduced = reduce(gradients, where);
  GradientTable clipped = GradientTable::of(reduced);
  for (const std::vector<Tensor>& group : groups) {
    const Gradients some = reduced.only(group);
    if (some.size() == 0) continue;
    const Tensor factor = clamp(limit / (global_norm(some, where) + 1e-6), 0, 1);
    scale(clipped, GradientTable::of(some), factor);
  }
  return GradientTable::make(std::move(clipped));
}

Gradients clip_by_value(const Gradients& gradients, double limit, Source where) {
  if (!(limit > 0)) fail("clip_by_value: the limit must be positive, got {}", limit);
  GradientTable clipped = GradientTable::of(reduce(gradients, where));
  for (auto& [number, entry] : clipped.entries) {
    const Operand whole(entry.wait(), where);
    entry.value = clamp(whole, -limit, limit);
    entry.factor = {};
    // An overflow must survive the clamp, as NaN, so that the step is skipped.
    if (clipped.is_mixed) entry.value = entry.value + 0 * whole;
  }
  return GradientTable::make(std::move(clipped));
}

}  // namespace weft::optim
