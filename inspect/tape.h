// Looking at the tape, and at what backward does with it.
//
//   inspect::Recorder recorder;
//   backward(loss_of(model(x)));
//   recorder.finish().save("tape.html");
#pragma once

#include <weft/dist/group.h>

#include <filesystem>

namespace weft::inspect {

/// How much of a `Tape` is shown.
struct FoldOptions {
  /// Calls of modules are opened so many levels deep, and the rest shown as one row each. By
  /// default, as deep as leaves at most 80 rows.
  std::optional<int> depth = {};
};

/// A tape as it was recorded, on each rank, and the backward passes over it. It holds no tensor.
class WEFT_API Tape {
 public:
  /// A row for each record: its op and inputs, shape, value, saved bytes and source line.
  std::string table(FoldOptions options = {}) const;
  /// Each step of backward: the rule that ran, its contributions, and their sums.
  std::string steps() const;
  /// The graph in Graphviz's language, with values and gradients.
  std::string graphviz(FoldOptions options = {}) const;
  /// A page that steps through backward. It loads nothing.
  std::string html(FoldOptions options = {}) const;

  /// Writes a .html, a .dot, or a .txt with the table and the steps. Only rank 0 does.
  void save(const std::filesystem::path& path, FoldOptions options = {}) const;

 private:
  friend struct Transcript;
  Tape() = default;
  std::shared_ptr<const struct Transcript> transcript_;
};

/// The table, and then the steps.
WEFT_API std::ostream& operator<<(std::ostream& out, const Tape& tape);

/// Watches the ops and the backward passes of its thread, until `finish`. It changes no result, and
/// keeps no tensor alive. It reads every value back, so it is slow.
class WEFT_API Recorder {
 public:
  [[nodiscard]] explicit Recorder(dist::Group group = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Shows a tracked tensor under this name. Modules name their own variables.
  void name(const Tensor& x, std::string name);

  /// The records that backward has reached, and those that are still alive. It is a collective,
  /// which gives every rank the tapes of all.
  Tape finish(Source where = Source::current());

 private:
  dist::Group group_;
  std::unique_ptr<class TapeObserver> scribe_;
};

/// The tape behind a tensor, as it is now. Without a `Recorder`, modules and values are not known.
WEFT_API Tape tape_of(const Tensor& output);

}  // namespace weft::inspect
