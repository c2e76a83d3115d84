// A tape in Graphviz's language. Values flow down the arrows, and gradients, in red, flow back up.
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "inspect/text.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

/// For a label in Graphviz's dialect of HTML, where a backslash would start an escape.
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

class Drawing {
 public:
  Drawing(const Transcript& transcript, int depth) : shows_lines_(transcript.shows_lines) {
    for (const Lane& lane : transcript.lanes) {
      const bool is_framed = transcript.lanes.size() > 1;
      if (is_framed)
        put(R"(subgraph cluster_{0} {{ label="rank {0}" color="#cccccc" style=rounded)", lane.rank);
      draw(lane, rows_of(lane, depth));
      if (is_framed) put("}}");
    }
    for (const auto& [joint, ends] : joints_) {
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

  void draw(const Lane& lane, const std::vector<Row>& rows) {
    ids_.assign(lane.nodes.size(), "");
    for (const Row& row : rows) {
      for (const int node : row.nodes)
        ids_[node] = fmt::format("n{}_{}", lane.rank, row.nodes.back());
    }
    // Of several passes, each record shows the last that reached it.
    gradients_.clear();
    rules_.clear();
    for (const Step& step : lane.steps) {
      if (step.kind == "rule") rules_[step.node] = &step;
      if (step.kind != "rule" && step.kind != "seed") continue;
      for (const Share& share : step.shares) gradients_[share.to] = share.sum.text;
    }
    for (const Row& row : rows) {
      draw_box(lane, row);
      draw_arrows(lane, row);
    }
    for (const Step& step : lane.steps) {
      if (step.kind == "bucket") draw_bucket(lane, step);
    }
  }

  void draw_box(const Lane& lane, const Row& row) {
    const int last = row.nodes.back();
    const Node& node = lane.nodes[last];
    const bool is_folded = row.call >= 0;
    const bool is_leaf = !is_folded && node.op == "variable";
    const std::int64_t saved = lane.saved_by(row.nodes);
    bool is_behind_barrier = false;
    for (int call = is_folded ? row.call : node.call; call >= 0; call = lane.calls[call].parent)
      is_behind_barrier |= lane.calls[call].is_barrier;

    std::vector<std::string> facts{node.shape, saved > 0 ? "saves " + bytes_text(saved) : "",
                                   is_folded ? "" : node.note, is_behind_barrier ? "barrier" : ""};
    if (shows_lines_) facts.push_back(is_folded ? lane.calls[row.call].line : node.line);
    std::erase(facts, "");
    const std::string title = is_folded ? call_text(lane.calls[row.call])
                              : is_leaf ? lane.label(last)
                                        : lane.label(last) + " = " + lane.expression(last);
    const auto joint =
        std::ranges::find_if(row.nodes, [&](int n) { return !lane.nodes[n].joint.empty(); });
    if (joint != row.nodes.end()) joints_[lane.nodes[*joint].joint].push_back(ids_[last]);
    const char* colour = joint != row.nodes.end() ? "#ebe2fb" : is_leaf ? "#dcebfb" : "white";
    put(R"({} [label=<{}{}{}{}> fillcolor="{}" penwidth={}{}])", ids_[last],
        line("black", 12, title), line("black", 11, node.value),
        line(red, 11, gradients_.contains(last) ? "gradient " + gradients_[last] : ""),
        line("#666666", 9, fmt::format("{}", fmt::join(facts, ", "))), colour,
        is_behind_barrier ? 3 : 1, is_folded ? " shape=box3d style=filled" : "");
  }

  void draw_arrows(const Lane& lane, const Row& row) {
    std::set<std::string> drawn;
    for (const int node : row.nodes) {
      std::vector<Share> shares =
          rules_.contains(node) ? rules_[node]->shares : std::vector<Share>();
      for (const Input& input : lane.nodes[node].inputs) {
        if (input.node < 0 || ids_[input.node] == ids_[node]) continue;
        if (row.call >= 0 && !drawn.insert(ids_[input.node]).second) continue;
        std::string label;
        if (const auto share = std::ranges::find(shares, input.node, &Share::to);
            share != shares.end()) {
          if (!share->contribution.text.starts_with("norm")) label = share->contribution.text;
          shares.erase(share);
        }
        put("{} -> {}{}", ids_[input.node], ids_[node],
            label.empty() ? "" : fmt::format(" [label=<{}>]", line(red, 10, "  " + label)));
      }
    }
  }

  void draw_bucket(const Lane& lane, const Step& step) {
    const std::string id = fmt::format("bucket{}_{}", lane.rank, &step - lane.steps.data());
    put(R"({} [label=<{}> shape=cylinder style=filled fillcolor="#ebe2fb"])", id,
        line("black", 11, "bucket, " + bytes_text(step.bytes)));
    joints_["bucket " + step.joint].push_back(id);
    std::set<std::string> members;
    for (const Share& share : step.shares) members.insert(ids_[share.to]);
    for (const std::string& member : members)
      put(R"({} -> {} [dir=back color="{}"])", id, member, purple);
  }

  bool shows_lines_;
  std::string body_;
  std::map<std::string, std::vector<std::string>> joints_;

  // Of the lane that is being drawn, by its nodes.
  std::vector<std::string> ids_;
  std::map<int, std::string> gradients_;
  std::map<int, const Step*> rules_;
};

}  // namespace

std::string Tape::graphviz(FoldOptions options) const {
  return Drawing(*transcript_, depth_of(*transcript_, options)).text();
}

}  // namespace weft::inspect
