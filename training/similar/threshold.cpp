// Distances here are 1 - cosine. bench/duplicates.py measures the effect of the constants.
#include "training/similar/threshold.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/loader.h>
#include <weft/dist/collectives.h>
#include <weft/losses/similarity.h>
#include <weft/training/evaluation.h>

#include <cmath>

#include "training/run/run_data.h"

namespace weft::training {
namespace {

constexpr double least_distance = 1e-5;
constexpr double most_distance = 0.1;

/// The median distance from an image to a copy that has lost a tenth of its width and height.
double distance_of_a_crop(Pretrained& model, const datasets::Images& sample) {
  const Shape& shape = model.preprocessing.shape;
  const auto embedded = [&](const Tensor& pixels) {
    return losses::unit_rows(embed(model.encoder, pixels, model.preprocessing.statistics));
  };
  const auto kept = [](std::int64_t side) {
    return side - std::llround(0.1 * static_cast<double>(side));
  };
  std::vector<double> distances;
  const auto measure = [&](const datasets::Crops& crops) {
    if (crops.samples.size() == 0) return;
    const Tensor whole = datasets::normalize(crops.pixels, {});
    const Tensor part = slice(slice(whole, 2, 0, kept(shape[2])), 3, 0, kept(shape[3]));
    const Tensor cosines = sum(embedded(whole) * embedded(resize(part, {shape[2], shape[3]})), 1);
    for (const double cosine : cosines.to_vector<double>()) distances.push_back(1 - cosine);
  };
  datasets::centre_crops(sample, {.size = {shape[2], shape[3]}, .channels = shape[1], .batch = 16},
                         measure);
  std::ranges::sort(distances);
  return distances.empty() ? 0 : distances[distances.size() / 2];
}

/// A collective. These rows of all ranks' embeddings, at unit length and in any order.
Tensor rows_among_all(const Tensor& own, const std::vector<std::int64_t>& rows,
                      const dist::Group& group) {
  const Tensor counts = dist::all_gather(tensor<std::int64_t>({own.shape()[0]}), group);
  const auto begin = sum(slice(counts, 0, 0, group.rank())).item<std::int64_t>();
  std::vector<std::int64_t> here;
  for (const std::int64_t row : rows) {
    if (row >= begin && row < begin + own.shape()[0]) here.push_back(row - begin);
  }
  return losses::unit_rows(
      dist::all_gather(index_select(own, 0, tensor(here).to(own.device())), group));
}

/// A collective. For each distance and each of the sample's rows, the rows that are no farther.
Tensor neighbours_within(const std::vector<double>& distances, const Tensor& sample,
                         const Tensor& own, const dist::Group& group) {
  constexpr std::int64_t block_rows = 1024;
  const Tensor least = reshape((1 - tensor(distances)).to(DType::f32), {-1, 1, 1}).to(own.device());
  Tensor counts = zeros({std::ssize(distances), sample.shape()[0]}, {DType::i64, own.device()});
  for (std::int64_t begin = 0; begin < own.shape()[0]; begin += block_rows) {
    const Tensor block = slice(own, 0, begin, std::min(begin + block_rows, own.shape()[0]));
    counts = counts + sum(linear(sample, losses::unit_rows(block)) >= least, 2);
  }
  return dist::all_reduce(counts.to(Device::cpu()), group);
}

/// Copies lie close together, with few other images just beyond them. Among images that the encoder
/// hardly tells apart, twice the distance takes in many more, and groups would grow without end.
bool is_crowded(const Tensor& within, const Tensor& within_twice) {
  return 20 * sum(within_twice > 2 * within + 3).item<std::int64_t>() > within.size();
}

}  // namespace

double duplicate_threshold(Pretrained& model, const datasets::Images& images,
                           const Tensor& embeddings, const dist::Group& group) {
  const double own =
      group.rank() == 0 ? distance_of_a_crop(model, images.select(fixed_sample(images, 32))) : 0;
  const auto crop = dist::broadcast(tensor<double>({own}), group).item<double>();
  const double reach = std::clamp(2 * crop, least_distance, most_distance);

  // Each is half of the one that is two places before it.
  std::vector<double> distances{2 * reach, std::sqrt(2) * reach, reach};
  while (distances.back() > least_distance) distances.push_back(distances.back() / std::sqrt(2));
  const Tensor counts = neighbours_within(
      distances, rows_among_all(embeddings, fixed_sample(images, 256), group), embeddings, group);
  std::int64_t chosen = 2;
  while (chosen + 1 < std::ssize(distances) &&
         is_crowded(select(counts, 0, chosen), select(counts, 0, chosen - 2)))
    ++chosen;

  // With two significant digits, the distance makes a threshold that is easy to give as a flag.
  const double scale = std::pow(10, 1 - std::floor(std::log10(distances[chosen])));
  return (scale - std::round(distances[chosen] * scale)) / scale;
}

}  // namespace weft::training
