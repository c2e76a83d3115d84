#include "inspect/tape_log.h"

#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>

#include <cmath>
#include <set>

#include "tensor/fail.h"

namespace weft::inspect {
namespace {

/// The call that encloses a node at `depth`, counted from the outermost, or -1.
int enclosing(const RankTape& tape, const Node& node, int depth) {
  std::vector<int> calls;
  for (int call = node.call; call >= 0; call = tape.calls[call].parent) calls.push_back(call);
  return depth < std::ssize(calls) ? calls.rbegin()[depth] : -1;
}

}  // namespace

std::string RankTape::label(int node) const {
  return nodes[node].name.empty() ? fmt::format("#{}", node + 1) : nodes[node].name;
}

std::string RankTape::expression(int node) const {
  std::vector<std::string> arguments;
  for (const Input& input : nodes[node].inputs) {
    if (input.node >= 0 || !input.constant.empty())
      arguments.push_back(input.node >= 0 ? label(input.node) : input.constant);
  }
  if (arguments.empty()) return nodes[node].op;
  return fmt::format("{}({})", nodes[node].op, fmt::join(arguments, ", "));
}

const Call* RankTape::barrier_around(int call) const {
  while (call >= 0 && !calls[call].is_barrier) call = calls[call].parent;
  return call >= 0 ? &calls[call] : nullptr;
}

std::int64_t RankTape::saved_by(const std::vector<int>& some) const {
  std::set<int> buffers;
  for (const int node : some) buffers.insert(nodes[node].saved.begin(), nodes[node].saved.end());
  std::int64_t bytes = 0;
  for (const int buffer : buffers) bytes += buffer_bytes[buffer];
  return bytes;
}

std::vector<Row> rows_of(const RankTape& tape, int depth) {
  std::vector<Row> rows;
  for (int node = 0; node < std::ssize(tape.nodes); ++node) {
    const int call = enclosing(tape, tape.nodes[node], depth);
    if (call < 0 || rows.empty() || rows.back().call != call) rows.push_back({call, {}});
    rows.back().nodes.push_back(node);
  }
  return rows;
}

int depth_of(const TapeLog& tape_log, const FoldOptions& options) {
  if (options.depth.value_or(0) < 0)
    fail("Tape: the depth must be 0 or more, got {}", options.depth.value_or(0));
  if (options.depth) return *options.depth;
  constexpr std::size_t max_rows = 80;
  const RankTape& tape = tape_log.tapes.front();
  const auto is_folded = [](const Row& row) { return row.call >= 0; };
  int depth = 0;
  while (std::ranges::any_of(rows_of(tape, depth), is_folded) &&
         (depth == 0 || rows_of(tape, depth + 1).size() <= max_rows))
    ++depth;
  return depth;
}

std::string bytes_text(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const bool is_small = bytes < 1 << 20;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / (is_small ? 1 << 10 : 1 << 20),
                     is_small ? "KiB" : "MiB");
}

std::string value_text(const Tensor& x, std::int64_t most, int digits) {
  const NoGrad no_grad;
  const AnomalyCheck unchecked(false);
  if (x.size() == 0) return "[]";
  const auto number = [&](double value) {  // with no sign on a zero or a NaN
    return std::isnan(value) ? "nan" : fmt::format("{:.{}g}", value + 0.0, digits);
  };
  if (x.size() > most) return "norm " + number(norm(x.to(DType::f64)).item<double>());
  std::vector<std::string> parts;
  for (const double value : x.to_vector<double>()) parts.push_back(number(value));
  for (int dim = x.ndim() - 1; dim >= 0; --dim) {
    std::vector<std::string> lists;
    for (auto first = parts.begin(); first != parts.end(); first += x.shape()[dim])
      lists.push_back(fmt::format("[{}]", fmt::join(first, first + x.shape()[dim], ", ")));
    parts = std::move(lists);
  }
  return parts.front();
}

}  // namespace weft::inspect
