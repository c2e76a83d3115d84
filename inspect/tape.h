// Inspecting the autograd tape (the computation graph), and the backward passes over it.
//
//   inspect::Recorder recorder;
//   backward(loss_of(model(x)));
//   recorder.finish().save("tape.html");
#pragma once

#include <weft/dist/group.h>

#include <filesystem>

namespace weft::detail {
struct TapeLog;
class TapeObserver;
}  // namespace weft::detail

namespace weft::inspect {

/// How much of a `Tape` is shown.
struct FoldOptions {
  /// Module calls are expanded to this depth, and deeper ones are folded into one row each. The
  /// default is the largest depth that gives at most 80 rows.
  std::optional<int> depth = {};
};

/// A tape as it was recorded, on each rank, and the backward passes over it. It holds no tensor.
class WEFT_API Tape {
 public:
  /// A row for each record: its op and inputs, shape, value, saved bytes and source line.
  std::string table(FoldOptions options = {}) const;
  /// Each step of backward: the rule that ran, its contributions, and their sums.
  std::string steps() const;
  /// The graph in Graphviz's DOT language, with values and gradients.
  std::string graphviz(FoldOptions options = {}) const;
  /// A self-contained HTML page that steps through the backward pass.
  std::string html(FoldOptions options = {}) const;

  /// Writes a .html, a .dot, or a .txt with the table and the steps. Only rank 0 does.
  void save(const std::filesystem::path& path, FoldOptions options = {}) const;

 private:
  friend struct detail::TapeLog;
  Tape() = default;
  std::shared_ptr<const detail::TapeLog> log_;
};

/// Prints the table, and then the steps.
WEFT_API std::ostream& operator<<(std::ostream& out, const Tape& tape);

/// Records the ops and the backward passes of its thread, until `finish`. It changes no result, and
/// keeps no tensor alive. It reads every value back, so it is slow.
class WEFT_API Recorder {
 public:
  [[nodiscard]] explicit Recorder(dist::Group group = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Shows a tracked tensor under this name. Modules name their own variables.
  void name(const Tensor& x, std::string name);

  /// Returns the records that backward has reached, and those that are still alive. It is a
  /// collective, and every rank gets the tapes of all ranks.
  Tape finish(Source where = Source::current());

 private:
  dist::Group group_;
  std::unique_ptr<detail::TapeObserver> observer_;
};

/// The tape behind a tensor, as it is now. Without a `Recorder`, modules and values are not known.
WEFT_API Tape tape_of(const Tensor& output);

}  // namespace weft::inspect
