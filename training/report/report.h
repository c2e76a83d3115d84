// A run's report: one page that has no script and loads nothing. These functions gather the data
// for the templates, of which report.html is the outermost. None is a collective.
#pragma once

#include <set>

#include "training/report/geometry.h"
#include "training/report/template.h"
#include "training/run/summary.h"

namespace weft::training {

/// A grid with a few images at the left, each followed by its views: u8 [channels, height, width].
Tensor sheet_of_views(const datasets::Images& images, std::vector<datasets::Views> kinds,
                      std::uint64_t seed);

struct Curve {
  std::string title;
  std::string x_label;
  bool is_logarithmic = false;
  std::vector<Point> points = {};
};

/// Appends the data for chart.html to a list, unless the curve has no point that can be drawn.
void add_chart(PageData& charts, Curve curve);

/// The data for the sections that show a sample of the training images.
PageData gallery_of(nn::Sequential& encoder, const std::vector<datasets::Views>& kinds,
                    const Scorer& scorer);

/// Adds the data for scores.html: a table, and the confusion matrices of all but the baselines.
void add_scores(PageData& page, const std::vector<Score>& scores);

/// For image.html's "png", by the index of each of the `shown` images that can be read.
std::map<std::int64_t, std::string> thumbnails_of(const datasets::Images& images,
                                                  const std::set<std::int64_t>& shown);

/// Adds the other sections to the gallery's data, and writes the page into the run's folder.
void write_report(const Summary& summary, const std::filesystem::path& folder, PageData page);

}  // namespace weft::training
