#include <fmt/format.h>
#include <fmt/ranges.h>
#include <weft/tensor/version.h>

#include "io/text.h"
#include "training/report/markup.h"
#include "training/report/report.h"
#include "training/run/metrics.h"
#include "training/run/progress.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

constexpr const char* style = R"(
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5d6879; --line: #dfe3ea; --paper: #fff; --accent: #2f6fde; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --soft: #9aa5b5; --line: #333b48; --paper: #14181f; --accent: #6ea2ff; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1100px; margin: 0 auto; padding: 16px 24px 48px; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { font-size: 19px; margin: 32px 0 4px; padding-top: 12px; border-top: 1px solid var(--line); }
p { margin: 4px 0 12px; color: var(--soft); } .warning { color: var(--ink); border-left: 4px solid #e0a100; padding-left: 10px; }
figure { margin: 0; } img { max-width: 100%; display: block; }
table { border-collapse: collapse; } th, td { text-align: left; padding: 3px 20px 3px 0; font-variant-numeric: tabular-nums; }
th { font-weight: 600; } .bar { display: inline-block; height: 10px; margin-left: 8px; border-radius: 2px; background: var(--accent); }
.number { display: inline-block; min-width: 3.4em; text-align: right; } .baseline .bar { background: var(--soft); opacity: .5; }
.charts, .maps { display: grid; gap: 16px; grid-template-columns: repeat(auto-fit, minmax(300px, 1fr)); }
.chart { max-width: 480px; } .chart figcaption { font-weight: 600; }
.chart text { font-size: 11px; fill: var(--soft); text-anchor: middle; } .chart .y { text-anchor: end; dominant-baseline: middle; }
.grid { stroke: var(--line); } polyline { fill: none; stroke: var(--accent); stroke-width: 1.6; stroke-linejoin: round; } circle { fill: var(--accent); }
.row { display: grid; grid-template-columns: repeat(10, minmax(0, 1fr)); gap: 6px; margin-bottom: 6px; font-size: 11px; color: var(--soft); }
.row img, .mosaic img { width: 100%; } .row figure:first-child img { outline: 3px solid var(--accent); outline-offset: -3px; }
.row figcaption { white-space: nowrap; overflow: hidden; text-overflow: ellipsis; }
.maps > * { border: 1px solid var(--line); border-radius: 4px; }
.mosaic { display: grid; grid-template-columns: repeat(12, minmax(0, 1fr)); gap: 1px; align-content: start; } .mosaic > * { aspect-ratio: 1; }
.legend span { margin-right: 14px; display: inline-block; } .legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 5px; }
.settings { columns: 300px; font-size: 13px; } .settings b { font-weight: 600; }
)";

std::string section(const char* id, const char* title, const std::string& lead,
                    const std::string& body) {
  if (body.empty()) return "";
  return fmt::format("<section id=\"{}\"><h2>{}</h2><p>{}</p>\n{}</section>\n", id, title,
                     escaped(lead), body);
}

std::string bar(const std::string& number, double pixels) {
  return fmt::format(
      R"(<td><span class="number">{}</span><span class="bar" style="width:{:.0f}px"></span></td>)",
      number, pixels);
}

std::string opening(const Summary& summary) {
  const Settings& settings = summary.options.settings;
  std::string html = fmt::format(
      "<h1>{} with {}</h1><p>{} of {}. {} of {} in {}, on {} of {}.</p>\n", escaped(settings.model),
      escaped(settings.method), io::counted(summary.images[0], "image"),
      escaped(summary.options.data), io::counted(summary.steps_done, "step"), settings.batch,
      clock_time(summary.train_seconds), io::counted(summary.ranks, "rank"),
      escaped(summary.device));
  for (const std::string& warning : summary.warnings)
    html += fmt::format(R"(<p class="warning">Warning: {}.</p>)", escaped(warning));
  for (const std::string& note : summary.notes) html += fmt::format("<p>{}</p>", escaped(note));
  return html;
}

std::string scores(const Summary& summary) {
  std::string rows;
  for (const Score& score : summary.scores) {
    rows += fmt::format(R"(<tr class="{}"><th>{}</th>)",
                        score.key == "trained" ? "trained" : "baseline", score.title());
    for (const double value : {score.knn, score.linear, score.few_label})
      rows += bar(fmt::format("{:.2f}", 100 * value), 160 * value);
    rows += "</tr>";
  }
  return rows.empty()
             ? ""
             : "<table><tr><th></th><th>kNN</th><th>Linear probe</th><th>Few labels</th></tr>" +
                   rows + "</table>";
}

std::string curves(const Summary& summary, const std::filesystem::path& folder) {
  std::vector<std::pair<std::string, Curve>> all{
      {"loss", {"Loss", "step"}},
      {"knn", {"kNN accuracy", "step"}},
      {"grad_norm", {"Gradient's norm", "step", {}, true}},
      {"lr", {"Learning rate", "step"}},
      {"spread", {"Spread of the embeddings (0 is collapse)", "step"}},
      {"effective_rank", {"Effective rank", "step"}},
      {"images_per_second", {"Images a second", "step"}}};
  read_metrics(folder / metrics_file, summary.steps_done, [&](const Metrics& line) {
    for (auto& [key, curve] : all) {
      if (line.contains(key)) curve.points.push_back({line.at("step"), line.at(key)});
    }
  });
  std::string html;
  for (auto& [key, curve] : all) html += chart(std::move(curve));
  return fmt::format(R"(<div class="charts">{}</div>)", html);
}

std::string class_of(const Gallery& gallery, const Gallery::Item& item) {
  return item.label < 0 ? "" : gallery.classes.at(item.label);
}

std::string description(const Gallery& gallery, const Gallery::Item& item) {
  return item.label < 0 ? item.name : fmt::format("{} ({})", item.name, class_of(gallery, item));
}

std::string neighbours(const Gallery& gallery) {
  std::string html;
  for (const std::vector<Neighbour>& row : gallery.neighbours) {
    html += R"(<div class="row">)";
    for (const auto& [index, cosine] : row) {
      const Gallery::Item& item = gallery.items[index];
      const std::string name = item.label < 0 ? std::filesystem::path(item.name).filename().string()
                                              : class_of(gallery, item);
      html += fmt::format("<figure>{}<figcaption>{}{}</figcaption></figure>",
                          picture(item.png, description(gallery, item)),
                          index == row.front().row ? "" : fmt::format("{:.2f} ", cosine),
                          escaped(name));
    }
    html += "</div>\n";
  }
  return html;
}

/// Steps of the golden angle keep neighbouring classes apart.
std::string colour_of(std::int64_t label) {
  if (label < 0) return "var(--accent)";
  return fmt::format("hsl({} 70% {}%)", (215 + label * 137) % 360,
                     label % 3 == 0   ? 45
                     : label % 3 == 1 ? 58
                                      : 36);
}

std::string map(const Gallery& gallery) {
  if (gallery.items.empty()) return "";
  std::string dots;
  for (const Gallery::Item& item : gallery.items) {
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" style="fill:{}"><title>{}</title></circle>)",
        10 + 480 * item.place.x, 10 + 480 * item.place.y, colour_of(item.label),
        escaped(description(gallery, item)));
  }
  std::string cells;
  for (const std::optional<std::size_t>& index : gallery.mosaic)
    cells += index ? picture(gallery.items[*index].png, description(gallery, gallery.items[*index]))
                   : "<span></span>";
  std::string legend;
  constexpr std::int64_t most_in_legend = 30;
  for (std::int64_t label = 0;
       std::ssize(gallery.classes) <= most_in_legend && label < std::ssize(gallery.classes);
       ++label)
    legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", colour_of(label),
                          escaped(gallery.classes[label]));
  return fmt::format(
      R"(<div class="maps"><svg viewBox="0 0 500 500">{}</svg><div class="mosaic">{}</div></div><p class="legend">{}</p>)",
      dots, cells, legend);
}

std::string spectrum(const Gallery& gallery) {
  Curve curve{"Share of the variance", "principal direction", {}, true};
  for (const double share : gallery.spectrum)
    curve.points.push_back({static_cast<double>(curve.points.size() + 1), std::max(share, 1e-10)});
  return chart(std::move(curve));
}

std::string times(const Summary& summary) {
  std::map<std::string, double> seconds = summary.seconds;
  seconds["rest"] = std::max(0.0, summary.train_seconds - seconds["views"] - seconds["forward"] -
                                      seconds["backward"] - seconds["update"]);
  double total = 0;
  for (const auto& [key, part] : seconds) total += part;
  constexpr std::array<std::pair<const char*, const char*>, 9> parts{
      {{"start", "Starting"},
       {"views", "Making views, and waiting for images"},
       {"forward", "Forward"},
       {"backward", "Backward"},
       {"update", "Reducing and updating"},
       {"rest", "Logging, and waiting for the device"},
       {"checkpoints", "Checkpoints"},
       {"encoder", "The encoder's statistics"},
       {"scores", "Scores"}}};
  std::string rows;
  for (const auto& [key, title] : parts) {
    const double share = seconds[key] / total;
    rows += fmt::format(
        "<tr><th>{}</th><td>{}</td>{}</tr>", title,
        seconds[key] < 60 ? fmt::format("{:.1f} s", seconds[key]) : clock_time(seconds[key]),
        bar(fmt::format("{:.1f}%", 100 * share), 400 * share));
  }
  return "<table>" + rows + "</table>";
}

std::string unreadable(const Summary& summary) {
  constexpr int most = 200;
  std::string rows;
  for (int shown = 0; const auto& [name, cause] : summary.unreadable) {
    if (++shown <= most)
      rows += fmt::format("<tr><td>{}</td><td>{}</td></tr>", escaped(name), escaped(cause));
  }
  return rows.empty() ? "" : "<table>" + rows + "</table>";
}

std::string settings(const Summary& summary) {
  std::string html;
  for (const auto& [flag, value] : flags_of(summary)) {
    if (!value.empty())
      html += fmt::format("<div><b>{}</b> {}</div>", escaped(flag), escaped(value));
  }
  return fmt::format(R"(<div class="settings">{}</div>)", html);
}

}  // namespace

std::string report_page(const Summary& summary, const std::filesystem::path& folder,
                        const Gallery& gallery) {
  const std::string sample = io::counted(std::ssize(gallery.items), "training image");
  const std::vector<std::string> sections{
      opening(summary),
      section("scores", "Scores",
              "Accuracy in percent, of simple classifiers on frozen features. The encoder should "
              "beat the baselines.",
              scores(summary)),
      section("curves", "Curves", "", curves(summary, folder)),
      section(
          "neighbours", "Nearest neighbours",
          fmt::format("An image, and those nearest to it among {}, with their cosines.", sample),
          neighbours(gallery)),
      section("map", "Map",
              fmt::format("t-SNE of {}, and a picture from each part of it. Nearness means "
                          "something; the distances between clusters do not.",
                          sample),
              map(gallery)),
      section("views", "Views", "An image's centre, and then what the encoder may see of it.",
              picture(gallery.views_png, "Images and their views")),
      section("spectrum", "Spectrum", "A cliff shows directions that the encoder does not use.",
              spectrum(gallery)),
      section("time", "Where the time went",
              "On rank 0's host, without steps that were lost to a stop.", times(summary)),
      section("unreadable", "Skipped images",
              fmt::format("{} could not be read; summary.json lists all.",
                          io::counted(std::ssize(summary.unreadable), "image")),
              unreadable(summary)),
      section("settings", "Settings", "weft " + version(), settings(summary))};
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>weft: {}</title><style>{}</style></head><body>
{}</body></html>
)",
                     escaped(folder.string()), style, fmt::join(sections, ""));
}

}  // namespace weft::training
