// A tape in Graphviz's DOT language. Values flow down the arrows, and gradients, in red, flow up.
#include <map>
#include <set>

#include "inspect/tape_log.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

/// Escapes text for an HTML-like label of Graphviz, in which a backslash is special too.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : io::printable(text)) {
    safe += c == '<'    ? "&lt;"
            : c == '>'  ? "&gt;"
            : c == '&'  ? "&amp;"
            : c == '\\' ? "\\\\"
                        : std::string(1, c);
  }
  return safe;
}

std::string line(const char* colour, int size, const std::string& text) {
  if (text.empty()) return "";
  return fmt::format(R"(<font color="{}" point-size="{}">{}</font><br/>)", colour, size,
                     escaped(text));
}

constexpr const char* red = "#b3261e";
constexpr const char* purple = "#6a3fb5";

class DotWriter {
 public:
  DotWriter(const TapeLog& tape_log, int depth) : shows_lines_(tape_log.shows_lines) {
    for (const RankTape& tape : tape_log.tapes) {
      const bool is_framed = tape_log.tapes.size() > 1;
      if (is_framed)
        put(R"(subgraph cluster_{0} {{ label="rank {0}" color="#cccccc" style=rounded)", tape.rank);
      draw(tape, rows_of(tape, depth));
      if (is_framed) put("}}");
    }
    for (const auto& [id, ends] : collectives_) {
      if (ends.size() < 2) continue;
      put("{{ rank=same {} }}", fmt::join(ends, " "));
      put(R"({} [dir=none style=dashed penwidth=2 color="{}" constraint=false])",
          fmt::join(ends, " -> "), purple);
    }
  }

  std::string text() const {
    return fmt::format(
        "digraph tape {{\nnewrank=true ranksep=0.25 nodesep=0.3 fontname=Helvetica\n"
        "node [shape=box style=\"filled,rounded\" fillcolor=white fontname=Helvetica]\n"
        "edge [color=\"#777777\" arrowsize=0.7 fontname=Helvetica]\n{}}}\n",
        body_);
  }

 private:
  template <class... Values>
  void put(fmt::format_string<Values...> format, Values&&... values) {
    body_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  void draw(const RankTape& tape, const std::vector<Row>& rows) {
    ids_.assign(tape.nodes.size(), "");
    for (const Row& row : rows) {
      for (const int node : row.nodes)
        ids_[node] = fmt::format("n{}_{}", tape.rank, row.nodes.back());
    }
    // If there were several passes, each record shows the last one that reached it.
    gradients_.clear();
    rules_.clear();
    for (const Step& step : tape.steps) {
      if (step.kind == "rule") rules_[step.node] = &step;
      if (step.kind != "rule" && step.kind != "seed") continue;
      for (const Contribution& term : step.contributions) gradients_[term.to] = term.sum.text;
    }
    for (const Row& row : rows) {
      draw_box(tape, row);
      draw_arrows(tape, row);
    }
    for (const Step& step : tape.steps) {
      if (step.kind == "bucket") draw_bucket(tape, step);
    }
  }

  void draw_box(const RankTape& tape, const Row& row) {
    const int last = row.nodes.back();
    const Node& node = tape.nodes[last];
    const bool is_folded = row.call >= 0;
    const bool is_leaf = !is_folded && node.op == "variable";
    const std::int64_t saved = tape.saved_by(row.nodes);
    const bool is_behind_barrier = tape.barrier_around(is_folded ? row.call : node.call) != nullptr;

    std::vector<std::string> facts{shape_text(node), saved > 0 ? "saves " + bytes_text(saved) : "",
                                   is_folded ? "" : node.note, is_behind_barrier ? "barrier" : ""};
    if (shows_lines_) facts.push_back(is_folded ? tape.calls[row.call].line : node.line);
    std::erase(facts, "");
    const std::string title = is_folded ? call_text(tape.calls[row.call])
                              : is_leaf ? tape.label(last)
                                        : tape.label(last) + " = " + tape.expression(last);
    const auto collective = std::ranges::find_if(
        row.nodes, [&](int n) { return !tape.nodes[n].collective_id.empty(); });
    if (collective != row.nodes.end())
      collectives_[tape.nodes[*collective].collective_id].push_back(ids_[last]);
    const char* colour = collective != row.nodes.end() ? "#ebe2fb" : is_leaf ? "#dcebfb" : "white";
    put(R"({} [label=<{}{}{}{}> fillcolor="{}" penwidth={}{}])", ids_[last],
        line("black", 12, title), line("black", 11, node.value),
        line(red, 11, gradients_.contains(last) ? "gradient " + gradients_[last] : ""),
        line("#666666", 9, fmt::format("{}", fmt::join(facts, ", "))), colour,
        is_behind_barrier ? 3 : 1, is_folded ? " shape=box3d style=filled" : "");
  }

  void draw_arrows(const RankTape& tape, const Row& row) {
    std::set<std::string> drawn;
    for (const int node : row.nodes) {
      std::vector<Contribution> contributions =
          rules_.contains(node) ? rules_[node]->contributions : std::vector<Contribution>();
      for (const Input& input : tape.nodes[node].inputs) {
        if (input.node < 0 || ids_[input.node] == ids_[node]) continue;
        if (row.call >= 0 && !drawn.insert(ids_[input.node]).second) continue;
        std::string label;
        if (const auto term = std::ranges::find(contributions, input.node, &Contribution::to);
            term != contributions.end()) {
          if (!term->value.text.starts_with("norm")) label = term->value.text;
          contributions.erase(term);
        }
        put("{} -> {}{}", ids_[input.node], ids_[node],
            label.empty() ? "" : fmt::format(" [label=<{}>]", line(red, 10, "  " + label)));
      }
    }
  }

  void draw_bucket(const RankTape& tape, const Step& step) {
    const std::string id = fmt::format("bucket{}_{}", tape.rank, &step - tape.steps.data());
    put(R"({} [label=<{}> shape=cylinder style=filled fillcolor="#ebe2fb"])", id,
        line("black", 11, "bucket, " + bytes_text(step.bytes)));
    collectives_["bucket " + step.collective_id].push_back(id);
    std::set<std::string> members;
    for (const Contribution& term : step.contributions) members.insert(ids_[term.to]);
    for (const std::string& member : members)
      put(R"({} -> {} [dir=back color="{}"])", id, member, purple);
  }

  bool shows_lines_;
  std::string body_;
  std::map<std::string, std::vector<std::string>> collectives_;

  // These are indexed by the nodes of the rank that is being drawn.
  std::vector<std::string> ids_;
  std::map<int, std::string> gradients_;
  std::map<int, const Step*> rules_;
};

}  // namespace

std::string Tape::graphviz(FoldOptions options) const {
  return DotWriter(*log_, depth_of(*log_, options)).text();
}

}  // namespace weft::inspect
