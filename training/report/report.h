// report.html: one page with no script, that loads nothing.
#pragma once

#include "training/report/geometry.h"
#include "training/run/summary.h"

namespace weft::training {

/// A few images at the left, each followed by its views: u8 [channels, height, width].
Tensor sheet_of_views(const datasets::Images& images, std::vector<datasets::Views> kinds,
                      std::uint64_t seed);

/// What the report shows of a sample of the training images.
struct Gallery {
  struct Item {
    std::string name;
    std::int64_t label;  ///< or -1
    Point place;         ///< on the map
    std::string png;     ///< empty unless it is shown
  };

  std::string views_png;
  std::vector<Item> items;
  std::vector<std::string> classes;
  /// Each starts with an item, which its nearest ones follow.
  std::vector<std::vector<Neighbour>> neighbours;
  /// For each cell of a square grid over the map, an item in it.
  std::vector<std::optional<std::size_t>> mosaic;
  static constexpr int mosaic_side = 12;
  std::vector<double> spectrum;
};

/// This is no collective.
Gallery gallery_of(nn::Sequential& encoder, const std::vector<datasets::Views>& kinds,
                   const Scoring& scoring);

std::string report_page(const Summary& summary, const std::filesystem::path& folder,
                        const Gallery& gallery);

}  // namespace weft::training
