#include <fmt/format.h>
#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>

#include <set>

#include "datasets/image/cropping.h"
#include "io/text.h"
#include "training/eval/inference.h"
#include "training/model/layouts.h"
#include "training/report/report.h"

namespace weft::training {
namespace {

/// Images [n, channels, height, width] as f32 from 0 to 1. With three channels or more, the first
/// three are shown as colours; otherwise the first is shown as grey.
Tensor visible(const Tensor& images) {
  return clamp(datasets::normalize(slice(images, 1, 0, images.shape()[1] < 3 ? 1 : 3), {}), 0, 1);
}

std::string base64(const std::string& bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    std::uint32_t three = 0;
    for (std::size_t j = i; j < i + 3; ++j)
      three = three << 8 | (j < bytes.size() ? static_cast<unsigned char>(bytes[j]) : 0);
    for (std::size_t j = 0; j < 4; ++j)
      text += i + j <= bytes.size() ? digits[three >> (18 - 6 * j) & 63] : '=';
  }
  return text;
}

std::string base64_png(const Tensor& image) {
  return base64(datasets::encode_png(datasets::to_bitmap(image)));
}

/// Steps of the golden angle give consecutive classes distant hues.
std::string colour_of(std::int64_t label) {
  if (label < 0) return "var(--accent)";
  constexpr std::array lightness{45, 58, 36};
  return fmt::format("hsl({} 70% {}%)", (215 + label * 137) % 360, lightness.at(label % 3));
}

/// For each cell of a 12 × 12 grid over the unit square, the point that is nearest to its centre.
std::vector<std::optional<std::size_t>> mosaic_of(const std::vector<Point>& points) {
  constexpr int side = 12;  // as in report.css
  const auto off_centre = [&](std::size_t i) {
    return std::hypot(std::fmod(points[i].x * side, 1) - 0.5,
                      std::fmod(points[i].y * side, 1) - 0.5);
  };
  const auto cell = [&](double at) { return std::clamp(static_cast<int>(at * side), 0, side - 1); };
  std::vector<std::optional<std::size_t>> cells(std::size_t{side} * side);
  for (std::size_t i = 0; i < points.size(); ++i) {
    std::optional<std::size_t>& chosen = cells[cell(points[i].y) * side + cell(points[i].x)];
    if (!chosen || off_centre(i) < off_centre(*chosen)) chosen = i;
  }
  return cells;
}

/// Gives each of the `shown` items a thumbnail. `images` has an image for each item.
void add_thumbnails(PageData& items, const datasets::Images& images,
                    const std::set<std::int64_t>& shown) {
  const std::vector<std::int64_t> rows(shown.begin(), shown.end());
  const std::int64_t side =
      images.pixels().defined() ? std::min<std::int64_t>(images.pixels().shape()[2], 80) : 80;
  datasets::centre_crops(images.select(rows), {.size = side}, [&](const datasets::Crops& crops) {
    const Tensor bytes = (255 * visible(crops.pixels) + 0.5).to(DType::u8);
    for (std::int64_t i = 0; const std::int64_t sample : crops.samples.to_vector<std::int64_t>())
      items[rows[sample]]["png"] = base64_png(select(bytes, 0, i++));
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
                           // A crop may fail on damage that the views did not reach.
                           if (crops.samples.size() == rows)
                             columns.push_back(visible(crops.pixels));
                         });
  for (const Tensor& kind : batch.views) {
    for (const Tensor& view : split_sizes(kind, std::vector(kind.shape()[0] / rows, rows)))
      columns.push_back(visible(view));
  }

  // Each cell has a white margin, and small images are enlarged.
  const std::int64_t zoom = std::max<std::int64_t>(1, 100 / std::max(size.height, size.width));
  constexpr std::int64_t margin = 4;
  for (Tensor& column : columns) {
    const Shape shape = column.shape();
    const Tensor inverted =
        1 - resize(column, {shape[2] * zoom, shape[3] * zoom}, {.mode = Interpolation::nearest});
    const Tensor cell = pad(
        pad(inverted, 2, margin, margin + std::max<std::int64_t>(size.height - shape[2], 0) * zoom),
        3, margin, margin);
    column = reshape(transpose(slice(cell, 2, 0, size.height * zoom + 2 * margin), 0, 1),
                     {shape[1], -1, cell.shape()[3]});
  }
  return (255.5 - 255 * cat(columns, 2)).to(DType::u8);
}

PageData gallery_of(nn::Sequential& encoder, const std::vector<datasets::Views>& kinds,
                    const Scorer& scorer) {
  const auto& [images, labels] = scorer.data.train;
  const std::vector<std::int64_t> chosen = fixed_sample(images, 1000);
  const datasets::Images sample = images.select(chosen);
  const Embedded found =
      embed_images(encoder, sample, scorer.shape, {scorer.settings.mean, scorer.settings.deviation},
                   encoder.parameters().front().device(), {}, resizing_in(scorer.settings.options));
  scorer.unreadable.add(sample, found.unreadable);
  const Tensor embeddings = found.features.to(Device::cpu());
  const std::vector<std::int64_t> rows = found.samples.to_vector<std::int64_t>();

  PageData gallery{{"views", base64_png(sheet_of_views(images, kinds, scorer.settings.seed))},
                   {"sample", io::counted(std::ssize(rows), "training image")}};
  if (!std::isfinite(sum(square(embeddings)).item<double>())) return gallery;

  Curve spectrum{"Fraction of the variance", "principal direction", true};
  for (double direction = 1; const double fraction : spectrum_of(embeddings))
    spectrum.points.push_back({direction++, std::max(fraction, 1e-10)});
  add_chart(gallery["spectrum"], std::move(spectrum));

  const std::vector<std::string>& classes = scorer.data.classes;
  for (std::int64_t label = 0; classes.size() <= 30 && label < std::ssize(classes); ++label)
    gallery["legend"].push_back({{"name", classes[label]}, {"colour", colour_of(label)}});

  const std::vector<Point> points = map_of(embeddings);
  PageData& items = gallery["dots"];
  std::vector<std::vector<Neighbour>> neighbours;
  std::set<std::int64_t> shown;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::int64_t label =
        labels.defined() ? select(labels, 0, chosen[rows[i]]).item<std::int64_t>() : -1;
    const std::string name = sample.name(rows[i]);
    const std::string caption =
        label < 0 ? std::filesystem::path(name).filename().string() : classes.at(label);
    items.push_back({{"description", label < 0 ? name : fmt::format("{} ({})", name, caption)},
                     {"caption", caption},
                     {"colour", colour_of(label)},
                     {"png", ""},
                     {"x", 480 * points[i].x},
                     {"y", 480 * points[i].y}});
    if (i >= 8) continue;
    for (const Neighbour& one : neighbours.emplace_back(nearest_to(embeddings, i, 9)))
      shown.insert(one.row);
  }
  const std::vector<std::optional<std::size_t>> mosaic = mosaic_of(points);
  for (const std::optional<std::size_t>& row : mosaic) {
    if (row) shown.insert(*row);
  }
  add_thumbnails(items, sample.select(rows), shown);

  for (const std::optional<std::size_t>& row : mosaic)
    gallery["mosaic"].push_back(row ? items[*row] : PageData::object());
  for (const std::vector<Neighbour>& nearest : neighbours) {
    PageData& figures = gallery["neighbours"].emplace_back();
    for (const auto& [row, cosine] : nearest) {
      figures.push_back(items[row]);
      if (figures.size() > 1) figures.back()["cosine"] = cosine;
    }
  }
  return gallery;
}

}  // namespace weft::training
