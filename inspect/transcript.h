// What a `Recorder` writes down: plain data, from which the table, the graph and the page are made.
// Things refer to each other by their places in a rank's lists, and -1 is none.
#pragma once

#include <weft/inspect/tape.h>

#include <vector>

namespace weft::inspect {

struct Value {
  std::string text;  ///< the elements, or the norm if they are many
  int buffer = -1;   ///< the block of memory that they lie in
};

struct Input {
  int node = -1;
  std::string constant;  ///< if it is not tracked; empty if it was not given
};

/// A record.
struct Node {
  std::string op;  ///< "variable" for a leaf
  std::string name;
  std::string shape;
  std::string value;
  std::string line;
  std::string note;  ///< such as "replicated"
  std::string rule;
  std::vector<Input> inputs;
  std::vector<int> saved;  ///< buffers
  int call = -1;
  int pass = 0;  ///< of the backward pass whose rules recorded it, counted from 1
  /// For a collective: its ranks, and what tells it from their other collectives.
  std::string joint;
};

/// A call of a module.
struct Call {
  std::string name;
  std::string type;
  std::string line;
  int parent = -1;
  bool is_barrier = false;
};

struct Share {
  int to = -1;
  Value contribution;
  Value sum;
  std::string before;  ///< the sum so far, if this is not the first
  std::int64_t awaited = 0;
};

struct WEFT_API Step {
  /// A pass is a "seed", then any of "rule", "recompute", "gather" and "bucket", then a "result".
  std::string kind;
  int pass = 0;
  int node = -1;
  Value gradient;
  /// A rule's contributions, a bucket's variables, or the gradients of a result.
  std::vector<Share> shares;
  std::int64_t bytes = 0;  ///< of a bucket
  std::string joint;

  // The memory once it is done.
  std::vector<int> freed;
  std::vector<int> restored;  ///< saved values that were computed or gathered again
  std::int64_t saved_bytes = 0;
  std::int64_t gradient_bytes = 0;
};

/// One rank's. A node comes after its inputs.
struct Lane {
  int rank = 0;
  std::vector<Node> nodes;
  std::vector<Call> calls;
  std::vector<Step> steps;
  std::vector<std::int64_t> buffer_bytes;

  /// A node's name, or else its number, as in "#3".
  std::string label(int node) const;
  /// "multiply(x, #2)".
  std::string expression(int node) const;
  /// Of the buffers that these nodes have saved, each once.
  std::int64_t saved_by(const std::vector<int>& some) const;
};

struct Transcript {
  std::vector<Lane> lanes;
  std::string title = "A tape";
  bool shows_lines = true;
  bool is_rank_zeros = true;

  static const Transcript& of(const Tape& tape) { return *tape.transcript_; }
  static Tape make(Transcript transcript);
};

std::string json_of(const std::vector<Lane>& lanes);
std::string json_of(const std::string& text);
std::vector<Lane> lanes_from(std::string_view json);

/// A node, or a call that is folded.
struct Row {
  int call = -1;  ///< if it is folded
  std::vector<int> nodes;
};
std::vector<Row> rows_of(const Lane& lane, int depth);
/// The depth that was asked for, or else the default.
int depth_of(const Transcript& transcript, const FoldOptions& options);

/// "24 B", "1.5 MiB".
std::string bytes_text(std::int64_t bytes);
/// The elements, or their norm if they are more than `most`.
std::string value_text(const Tensor& x, std::int64_t most = 12, int digits = 6);

}  // namespace weft::inspect
