#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>

#include <set>

#include "datasets/image/cropping.h"
#include "training/loop/recipe.h"
#include "training/report/report.h"

namespace weft::training {
namespace {

/// Images [n, channels, height, width] as f32 from 0 to 1. Of several bands the first three show as
/// colours, and of two the first as grey.
Tensor visible(const Tensor& images) {
  return clamp(datasets::normalize(slice(images, 1, 0, images.shape()[1] < 3 ? 1 : 3), {}), 0, 1);
}

std::string png_of(const Tensor& image) { return datasets::encode_png(datasets::to_bitmap(image)); }

/// In each cell, the item that is nearest to its middle.
std::vector<std::optional<std::size_t>> mosaic_of(const std::vector<Gallery::Item>& items) {
  constexpr int side = Gallery::mosaic_side;
  const auto off_centre = [&](std::size_t i) {
    return std::hypot(std::fmod(items[i].place.x * side, 1) - 0.5,
                      std::fmod(items[i].place.y * side, 1) - 0.5);
  };
  const auto cell = [&](double place) {
    return std::clamp(static_cast<int>(place * side), 0, side - 1);
  };
  std::vector<std::optional<std::size_t>> cells(std::size_t{side} * side);
  for (std::size_t i = 0; i < items.size(); ++i) {
    std::optional<std::size_t>& chosen =
        cells[cell(items[i].place.y) * side + cell(items[i].place.x)];
    if (!chosen || off_centre(i) < off_centre(*chosen)) chosen = i;
  }
  return cells;
}

/// `images` has one for each item.
void add_pictures(Gallery& gallery, const datasets::Images& images) {
  std::set<std::int64_t> shown;
  for (const std::vector<Neighbour>& row : gallery.neighbours) {
    for (const Neighbour& neighbour : row) shown.insert(neighbour.row);
  }
  for (const std::optional<std::size_t>& item : gallery.mosaic) {
    if (item) shown.insert(*item);
  }
  const std::vector<std::int64_t> rows(shown.begin(), shown.end());
  const std::int64_t side =
      images.pixels().defined() ? std::min<std::int64_t>(images.pixels().shape()[2], 80) : 80;
  datasets::centre_crops(images.select(rows), {.size = side}, [&](const datasets::Crops& crops) {
    const Tensor bytes = (255 * visible(crops.pixels) + 0.5).to(DType::u8);
    for (std::int64_t i = 0; const std::int64_t sample : crops.samples.to_vector<std::int64_t>())
      gallery.items[rows[sample]].png = png_of(select(bytes, 0, i++));
  });
}

}  // namespace

Tensor sheet_of_views(const datasets::Images& images, std::vector<datasets::Views> kinds,
                      std::uint64_t seed) {
  const std::int64_t rows = std::min<std::int64_t>(images.size(), 6);
  const Size2d size = kinds.front().augmentation.size;
  std::int64_t views = 0;
  for (const datasets::Views& kind : kinds) views += kind.count;
  for (auto& [augmentation, count] : kinds) {
    augmentation.statistics = {};
    count = std::min<std::int64_t>(count * std::max<std::int64_t>(1, 8 / views), 8);
  }
  const datasets::Batch batch = datasets::Loader(images, {.batch = rows,
                                                          .size = size,
                                                          .views = kinds,
                                                          .seed = seed,
                                                          .device = Device::cpu(),
                                                          .prefetch = 0})
                                    .next();

  std::vector<Tensor> columns;
  datasets::centre_crops(images.select(batch.samples.to_vector<std::int64_t>()), {.size = size},
                         [&](const datasets::Crops& crops) {
                           const std::int64_t lost =
                               rows -
                               crops.samples.size();  // to damage that the views did not reach
                           if (lost == 0) columns.push_back(visible(crops.pixels));
                         });
  for (const Tensor& kind : batch.views) {
    for (const Tensor& view : split_sizes(kind, std::vector(kind.shape()[0] / rows, rows)))
      columns.push_back(visible(view));
  }

  // Each cell has a white margin, and small pixels are drawn large.
  const std::int64_t zoom = std::max<std::int64_t>(1, 100 / std::max(size.height, size.width));
  constexpr std::int64_t margin = 4;
  for (Tensor& column : columns) {
    const Shape shape = column.shape();
    const Tensor ink =
        1 - resize(column, {shape[2] * zoom, shape[3] * zoom}, {.mode = Interpolation::nearest});
    const Tensor cell =
        pad(pad(ink, 2, margin, margin + std::max<std::int64_t>(size.height - shape[2], 0) * zoom),
            3, margin, margin);
    column = reshape(transpose(slice(cell, 2, 0, size.height * zoom + 2 * margin), 0, 1),
                     {shape[1], -1, cell.shape()[3]});
  }
  return (255.5 - 255 * cat(columns, 2)).to(DType::u8);
}

Gallery gallery_of(nn::Sequential& encoder, const std::vector<datasets::Views>& kinds,
                   const Scoring& scoring) {
  const auto& [images, labels] = scoring.data.train;
  const std::vector<std::int64_t> chosen = sample_of(images, 1000);
  const datasets::Images sample = images.select(chosen);
  const Embedded found = embed_images(encoder, sample, scoring.shape,
                                      {scoring.settings.mean, scoring.settings.deviation},
                                      encoder.parameters().front().device());
  scoring.unreadable.add(sample, found.unreadable);
  const Tensor embeddings = found.features.to(Device::cpu());
  const std::vector<std::int64_t> rows = found.samples.to_vector<std::int64_t>();

  Gallery gallery;
  gallery.views_png = png_of(sheet_of_views(images, kinds, scoring.settings.seed));
  if (!std::isfinite(sum(square(embeddings)).item<double>())) return gallery;
  gallery.classes = scoring.data.classes;
  gallery.spectrum = spectrum_of(embeddings);
  const std::vector<Point> places = map_of(embeddings);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::int64_t label =
        labels.defined() ? select(labels, 0, chosen[rows[i]]).item<std::int64_t>() : -1;
    gallery.items.push_back({sample.name(rows[i]), label, places[i], ""});
    if (i < 8) gallery.neighbours.push_back(nearest_to(embeddings, i, 9));
  }
  gallery.mosaic = mosaic_of(gallery.items);
  add_pictures(gallery, sample.select(rows));
  return gallery;
}

}  // namespace weft::training
