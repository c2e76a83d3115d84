#include <weft/tensor/version.h>

#include "io/text.h"
#include "training/report/report.h"
#include "training/run/metrics.h"
#include "training/run/progress.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

PageData curves_of(const Summary& summary, const std::filesystem::path& folder) {
  std::vector<std::pair<std::string, Curve>> curves{
      {"loss", {"Loss", "step"}},
      {"knn", {"kNN accuracy", "step"}},
      {"grad_norm", {"Gradient norm", "step", true}},
      {"lr", {"Learning rate", "step"}},
      {"spread", {"Spread of the embeddings (0 is collapse)", "step"}},
      {"effective_rank", {"Effective rank", "step"}},
      {"images_per_second", {"Images per second", "step"}}};
  read_metrics(folder / metrics_file, summary.steps_done, [&](const Metrics& line) {
    for (auto& [key, curve] : curves) {
      if (line.contains(key)) curve.points.push_back({line.at("step"), line.at(key)});
    }
  });
  PageData charts;
  for (auto& [key, curve] : curves) add_chart(charts, std::move(curve));
  return charts;
}

PageData times_of(const Summary& summary) {
  std::map<std::string, double> seconds = summary.seconds;
  seconds["rest"] = std::max(0.0, summary.train_seconds - seconds["views"] - seconds["forward"] -
                                      seconds["backward"] - seconds["update"]);
  double total = 0;
  for (const auto& [key, part] : seconds) total += part;
  constexpr std::array<std::pair<const char*, const char*>, 10> parts{
      {{"start", "Starting"},
       {"teacher", "The teacher's features"},
       {"views", "Making views, and waiting for images"},
       {"forward", "Forward"},
       {"backward", "Backward"},
       {"update", "Reducing and updating"},
       {"rest", "Logging, and waiting for the device"},
       {"checkpoints", "Checkpoints"},
       {"encoder", "The encoder's statistics"},
       {"scores", "Scores"}}};
  PageData rows;
  for (const auto& [key, title] : parts) {
    if (key == std::string_view("teacher") && !seconds.contains(key)) continue;
    const double part = seconds[key];
    rows.push_back({{"title", title},
                    {"time", part < 60 ? fmt::format("{:.1f} s", part) : clock_time(part)},
                    {"percent", 100 * part / total}});
  }
  return rows;
}

}  // namespace

void write_report(const Summary& summary, const std::filesystem::path& folder, PageData page) {
  const Settings& settings = summary.options.settings;
  page.update({{"folder", folder.string()},
               {"model", settings.model},
               {"method", settings.method},
               {"images", io::counted(summary.images[0], "image")},
               {"data", summary.options.data},
               {"steps", io::counted(summary.steps_done, "step")},
               {"batch", settings.batch},
               {"train_time", clock_time(summary.train_seconds)},
               {"ranks", io::counted(summary.ranks, "rank")},
               {"device", summary.device},
               {"warnings", summary.warnings},
               {"notes", summary.notes},
               {"curves", curves_of(summary, folder)},
               {"times", times_of(summary)},
               {"skipped", io::counted(std::ssize(summary.unreadable), "image")},
               {"version", version()}});
  for (const Score& score : summary.scores)
    page["scores"].push_back(
        {{"kind", score.key == "trained" ? "trained" : "baseline"},
         {"title", score.title()},
         {"percents", {100 * score.knn, 100 * score.linear, 100 * score.few_label}}});
  for (const auto& [name, cause] : summary.unreadable) {
    if (page["unreadable"].size() < 200)
      page["unreadable"].push_back({{"name", name}, {"cause", cause}});
  }
  for (const auto& [flag, value] : flags_of(summary)) {
    if (!value.empty()) page["settings"].push_back({{"flag", flag}, {"value", value}});
  }
  io::write_atomically(folder / report_file, render_template("report.html", page));
}

}  // namespace weft::training
