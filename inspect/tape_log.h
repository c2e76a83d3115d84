// The plain data that a `Recorder` collects, and from which the table, the graph and the page are
// made. Items refer to each other by their indices in one rank's lists, and -1 means none.
#pragma once

#include <weft/inspect/tape.h>

#include <vector>

namespace weft::inspect {

struct Value {
  std::string text;  ///< the elements, or their norm if there are many
  int buffer = -1;   ///< the block of memory that holds them
};

struct Input {
  int node = -1;
  std::string constant;  ///< the value of an untracked input; empty for an omitted one
};

/// One record of the tape.
struct Node {
  std::string op;  ///< "variable" for a leaf
  std::string name;
  std::string shape;
  std::string global_shape;  ///< of the whole, if this is a rank's part of a global tensor
  std::string value;
  std::string line;
  std::string note;  ///< such as "replicated"
  std::string rule;
  std::vector<Input> inputs;
  std::vector<int> saved;  ///< the buffers that it keeps for backward
  int call = -1;
  int pass = 0;  ///< the backward pass that recorded it, counted from 1; 0 for the forward pass
  /// A collective's ranks and its sequence number, as in "0,1 3". It is the same on all its ranks.
  std::string collective_id;
};

/// An implicit gather of a global tensor. Only that of a tracked one is also a node.
struct Gather {
  std::string shape;
  std::string line;
};

/// A call of a module.
struct Call {
  std::string name;
  std::string type;
  std::string line;
  int parent = -1;
  bool is_barrier = false;
};

/// One term of a node's gradient.
struct Contribution {
  int to = -1;
  Value value;
  Value sum;
  std::string before;        ///< the previous sum, if this is not the first term
  std::int64_t awaited = 0;  ///< the number of terms that are still to come
};

struct Step {
  /// A pass is a "seed", then any of "rule", "recompute", "gather" and "bucket", then a "result".
  std::string kind;
  int pass = 0;
  int node = -1;
  Value gradient;
  /// For a bucket these name its variables, and for a result they hold the final gradients.
  std::vector<Contribution> contributions;
  std::int64_t bytes = 0;  ///< the size of a bucket
  std::string collective_id;

  // These describe the memory after the step.
  std::vector<int> freed;
  std::vector<int> restored;  ///< saved values that were recomputed or gathered again
  std::int64_t saved_bytes = 0;
  std::int64_t gradient_bytes = 0;
};

/// One rank's tape and backward steps. A node comes after its inputs.
struct RankTape {
  int rank = 0;
  std::vector<Node> nodes;
  std::vector<Call> calls;
  std::vector<Gather> gathers;
  std::vector<Step> steps;
  std::vector<std::int64_t> buffer_bytes;

  /// A node's name, or else its number, as in "#3".
  std::string label(int node) const;
  /// A node's op and inputs, as in "multiply(x, #2)".
  std::string expression(int node) const;
  /// The innermost backward barrier at or around a call, or null.
  const Call* barrier_around(int call) const;
  /// The bytes that these nodes have saved, with each buffer counted once.
  std::int64_t saved_by(const std::vector<int>& some) const;
};

using detail::TapeLog;

/// A row of the table or a box of the graph: one node, or all the nodes of a folded call.
struct Row {
  int call = -1;
  std::vector<int> nodes;
};
std::vector<Row> rows_of(const RankTape& tape, int depth);
/// The depth that the options ask for, or else the default.
int depth_of(const TapeLog& tape_log, const FoldOptions& options);

/// Formats a size, as in "24 B" or "1.5 MiB".
std::string bytes_text(std::int64_t bytes);
/// Formats the elements, or their norm if there are more than `most`.
std::string value_text(const Tensor& x, std::int64_t most = 12, int digits = 6);
/// Formats a node's shape, as in "f32 [2, 4]" or "f32 [2, 4] of global [6, 4]".
std::string shape_text(const Node& node);
/// Formats a call, as in "layer1: Sequential".
std::string call_text(const Call& call);

/// Aligns the cells in columns. A column that is empty below its heading is left out.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// Like `Tape::table`. With a `pass`, it shows only that pass's records; 0 is the forward pass.
std::string table_text(const TapeLog& tape_log, int depth, std::optional<int> pass = {});
std::string steps_text(const TapeLog& tape_log, std::optional<int> pass = {});

}  // namespace weft::inspect

/// The contents of a `Tape`.
struct weft::detail::TapeLog {
  std::vector<inspect::RankTape> tapes;
  std::string title = "A tape";
  bool shows_lines = true;
  bool is_on_rank_zero = true;

  static const TapeLog& of(const inspect::Tape& tape) { return *tape.log_; }
  inspect::Tape to_tape() const {
    inspect::Tape tape;
    tape.log_ = std::make_shared<TapeLog>(*this);
    return tape;
  }
};
