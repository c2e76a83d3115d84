// Four collectives are records: all-reduce and all-to-all, which are their own adjoints, and
// all-gather and reduce-scatter, which are each other's. The rest are made of those.
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <numeric>

#include "autograd/engine/autocast.h"
#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "dist/collectives/counted.h"
#include "dist/collectives/long_timeout.h"
#include "dist/grad_sync/exact_chunk.h"
#include "dist/group_impl.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

using Rows = std::vector<std::int64_t>;

/// What a collective is called: on the tape, and with all that the ranks must agree on.
struct Name {
  Name(const char* plain) : op(plain), full(plain) {}
  Name(const char* plain, const std::string& detail) : op(plain), full(plain + (" " + detail)) {}

  const char* op;
  std::string full;
};

void check_rows(const char* op, const Tensor& x) {
  if (x.ndim() == 0) fail("{}: needs a dimension 0 of rows, got a scalar; reshape it to {{1}}", op);
}

void check_numbers(const char* op, const Tensor& x) {
  if (x.dtype() == DType::boolean) fail("{}: needs numbers, got bool; convert it with to()", op);
}

Name rooted(const char* op, int root, const Group& group) {
  if (root < 0 || root >= group.size())
    fail("{}: the root must be a rank from 0 to {}, got {}", op, group.size() - 1, root);
  return {op, fmt::format("with root {} ", root)};
}

/// How the rows of `x` are dealt to the ranks: as given, or else evenly.
Rows dealt(const char* op, const Tensor& x, const Group& group, Rows rows) {
  check_rows(op, x);
  const std::int64_t count = x.shape()[0];
  if (rows.empty()) return even_shares(count, group.size());
  const auto is_possible = [&](std::int64_t share) { return share >= 0 && share <= count; };
  if (std::ssize(rows) != group.size() || !std::ranges::all_of(rows, is_possible) ||
      std::reduce(rows.begin(), rows.end()) != count) {
    fail("{}: needs a count of rows for each of {} ranks, which add up to {}, got [{}]", op,
         group.size(), count, fmt::join(rows, ", "));
  }
  return rows;
}

Rows all_for(int rank, std::int64_t count, const Group& group) {
  Rows rows(group.size());
  rows[rank] = count;
  return rows;
}

/// A rule runs on every rank alike, but a gradient may be a constant on some and tracked on others.
/// In a differentiable pass this tracks it on all, so that they record the same collectives.
Operand tracked_alike(const Pullback& p, Source where) {
  if (!Recording::is_on() || p.gradient().is_tracked()) return {p.gradient(), where};
  const Tensor anchor = variable(p.gradient());
  TensorImpl::of(anchor).record->variable->is_anchor = true;
  return {anchor, where};
}

Call call_for(const Name& name, const Operand& x, bool any_rows = false) {
  return call_on(name.full, array_of(x), is_recorded(x), x.where(), any_rows);
}

Communicator& ranks_of(const Group& group) { return GroupImpl::of(group)->communicator(); }

/// Records a collective whose rule is `adjoint(gradient)`.
Tensor record_with(const char* collective, const char* op, const Operand& x, const Array& value,
                   const Group& group, const auto& adjoint) {
  const auto rule = [adjoint, where = x.where()](const Pullback& p) {
    return Contributions{adjoint(tracked_alike(p, where))};
  };
  const Tensor result = record(op, x.where(), value, {x}, Save::nothing, rule);
  if (result.is_tracked()) TensorImpl::of(result).record->collective = collective;
  return as_collective(result, group);
}

// Rule of reduce_scatter: dx = all_gather(g)
Tensor sum_and_deal(const Name& name, const Operand& x, const Rows& rows, const Group& group) {
  check_numbers(name.op, x);
  if (group.size() == 1) return reshape(x, x.shape());
  const Call call = call_for(name, x);
  const Array part = Recomputation::once([&] {
    return ranks_of(group).reduce_scatter(call, widened(array_of(x)), rows).to(x.dtype());
  });
  return record_with("reduce_scatter", name.op, x, part, group,
                     [group](const Operand& g) { return all_gather(g, group); });
}

// Rule of all_gather: dx = reduce_scatter(g), which is this rank's rows of Σ g
PlacedRows place_rows(const Name& name, const Operand& x, const Group& group) {
  check_rows(name.op, x);
  if (group.size() == 1) return {reshape(x, x.shape()), {0, x.shape()[0]}};
  const Call call = call_for(name, x, /*any_rows=*/true);
  const Communicator::Result joined =
      Recomputation::once([&] { return ranks_of(group).all_gather(call, array_of(x)); });
  const Rows& rows = joined.counts;
  const std::int64_t begin = std::reduce(rows.begin(), rows.begin() + group.rank());
  const auto adjoint = [group, rows](const Operand& g) {
    return sum_and_deal("reduce_scatter", g, rows, group);
  };
  return {record_with("all_gather", name.op, x, joined.value, group, adjoint),
          {begin, begin + x.shape()[0]}};
}

Tensor join_rows(const Name& name, const Operand& x, const Group& group) {
  return place_rows(name, x, group).all;
}

// Rule of all_to_all: dx = all_to_all(g), back the way it came
Tensor send_rows(const Name& name, const Operand& x, const Rows& rows, const Group& group) {
  if (group.size() == 1) return reshape(x, x.shape());
  const Call call = call_for(name, x, /*any_rows=*/true);
  const Communicator::Result arrived =
      Recomputation::once([&] { return ranks_of(group).all_to_all(call, array_of(x), rows); });
  return record_with("all_to_all", name.op, x, arrived.value, group,
                     [group, back = arrived.counts](const Operand& g) {
                       return send_rows("all_to_all", g, back, group);
                     });
}

Operand as_row(const Operand& x) { return {unsqueeze(x, 0), x.where()}; }

}  // namespace

// Rule of all_reduce: dx = all_reduce(g), which is the sum of every rank's g
CountedSum all_reduce_counted(const char* op, const Operand& x, std::int64_t count,
                              const Group& group) {
  check_numbers(op, x);
  if (group.size() == 1) return {reshape(x, x.shape()), count};
  Call call = call_for(op, x);
  call.count = count;
  const auto [total, counts] =
      Recomputation::once([&] { return ranks_of(group).all_reduce(call, widened(array_of(x))); });
  return {record_with("all_reduce", op, x, total.to(x.dtype()), group,
                      [group](const Operand& g) { return all_reduce(g, group); }),
          std::reduce(counts.begin(), counts.end())};
}

PlacedRows all_gather_placed(const char* op, const Operand& x, const Group& group) {
  return place_rows(op, x, group);
}

Tensor all_reduce(const Operand& x, const Group& group) {
  return all_reduce_counted("all_reduce", x, 0, group).sum;
}

Tensor all_reduce(const Operand& x, const Group& group, Reduction reduction) {
  const auto stacked = [&](const char* op) {
    return Operand(join_rows(op, as_row(x), group), x.where());
  };
  switch (reduction) {
    case Reduction::max: return max(stacked("all_reduce by max"), 0);
    case Reduction::min: return min(stacked("all_reduce by min"), 0);
    case Reduction::mean:
      check_floating("all_reduce by mean", array_of(x));
      return Operand(all_reduce_counted("all_reduce by mean", x, 0, group).sum, x.where()) /
             group.size();
    default: return all_reduce(x, group);
  }
}

Tensor broadcast(const Operand& x, const Group& group, int root) {
  const Operand given(slice(as_row(x), 0, 0, group.rank() == root ? 1 : 0), x.where());
  return reshape({join_rows(rooted("broadcast", root, group), given, group), x.where()}, x.shape());
}

Tensor reduce(const Operand& x, const Group& group, int root) {
  const Name name = rooted("reduce", root, group);
  const Operand own(sum_and_deal(name, as_row(x), all_for(root, 1, group), group), x.where());
  return sum(own, 0).to(x.dtype(), x.where());
}

Tensor reduce_scatter(const Operand& x, const Group& group, std::vector<std::int64_t> rows) {
  rows = dealt("reduce_scatter", x, group, std::move(rows));
  return sum_and_deal({"reduce_scatter", fmt::format("into rows [{}] ", fmt::join(rows, ", "))}, x,
                      rows, group);
}

Tensor all_gather(const Operand& x, const Group& group) {
  return join_rows("all_gather", x, group);
}

Tensor gather(const Operand& x, const Group& group, int root) {
  check_rows("gather", x);
  const Name name = rooted("gather", root, group);
  return send_rows(name, x, all_for(root, x.shape()[0], group), group);
}

Tensor scatter(const Operand& x, const Group& group, int root, std::vector<std::int64_t> rows) {
  check_rows("scatter", x);
  const Name name = rooted("scatter", root, group);
  if (group.rank() == root)
    return send_rows(name, x, dealt("scatter", x, group, std::move(rows)), group);
  return send_rows(name, {slice(x, 0, 0, 0), x.where()}, Rows(group.size()), group);
}

Tensor all_to_all(const Operand& x, const Group& group, std::vector<std::int64_t> rows) {
  return send_rows("all_to_all", x, dealt("all_to_all", x, group, std::move(rows)), group);
}

Tensor ring_shift(const Operand& x, const Group& group, int places) {
  if (x.ndim() == 0) return reshape({ring_shift(as_row(x), group, places), x.where()}, {});
  const int ahead = (places % group.size() + group.size()) % group.size();
  return send_rows({"ring_shift", fmt::format("by {} ", ahead)}, x,
                   all_for((group.rank() + ahead) % group.size(), x.shape()[0], group), group);
}

Tensor batch_mean(const Operand& items, const Group& group) {
  ExactChunk::refuse("batch_mean");
  check_rows("batch_mean", items);
  check_floating("batch_mean", array_of(items));
  const auto [total, count] = all_reduce_counted(
      "batch_mean", {sum(widened(items), 0), items.where()}, items.shape()[0], group);
  const Tensor mean = Operand(total, items.where()) / static_cast<double>(count);
  return MixedPrecision::is_on() || mean.dtype() == items.dtype() ? mean : mean.to(items.dtype());
}

void barrier(const Group& group, Source where) {
  if (group.size() == 1) return;
  Recomputation::once([&] {
    return ranks_of(group).all_gather_bytes({"barrier", to_string(where)}, {});
  });
}

LongTimeout::LongTimeout(Group group) : group_(std::move(group)) {
  if (group_.size() > 1) usual_ = ranks_of(group_).exchange_timeout(std::chrono::hours(24));
}

LongTimeout::~LongTimeout() {
  if (group_.size() > 1) ranks_of(group_).exchange_timeout(usual_);
}

}  // namespace weft::dist
