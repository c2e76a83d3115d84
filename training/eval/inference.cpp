#include "training/eval/inference.h"

#include <weft/autograd/factories.h>
#include <weft/nn/batch_norm.h>
#include <weft/training/evaluation.h>

#include "autograd/engine/tape.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "training/model/encoders.h"
#include "training/run/run_data.h"

namespace weft::training {
namespace {

/// The batches are small enough to keep the encoder's memory low.
datasets::CropOptions crops_for(const Shape& shape, const datasets::Resizing& resizing = {}) {
  constexpr std::int64_t pixels = 1 << 20;
  return {.size = {shape[2], shape[3]},
          .channels = shape[1],
          .batch = std::clamp<std::int64_t>(pixels / (shape[2] * shape[3]), 16, 250),
          .resizing = resizing};
}

}  // namespace

Embedded embed_images(nn::Module& encoder, const datasets::Images& images, const Shape& shape,
                      const datasets::PixelStatistics& statistics, Device device,
                      const std::function<void(std::int64_t)>& progress,
                      const datasets::Resizing& resizing) {
  if (const std::int64_t given = images.channels();
      given != shape[1] && given != 1 && !(given == 3 && shape[1] == 1))
    fail<InputError>("the images have {} channels, and the encoder takes {}", given, shape[1]);
  const std::int64_t width =
      embed(encoder, zeros({0, shape[1], shape[2], shape[3]}, {DType::u8, device}), statistics)
          .shape()[1];
  const Array features = Array::empty({images.size(), width}, DType::f32, device);
  std::vector<std::int64_t> samples;
  std::vector<datasets::Unreadable> unreadable;
  datasets::centre_crops(images, crops_for(shape, resizing), [&](const datasets::Crops& crops) {
    const std::int64_t first = std::ssize(samples);
    for (const std::int64_t sample : crops.samples.to_vector<std::int64_t>())
      samples.push_back(sample);
    copy_into(array_of(embed(encoder, crops.pixels.to(device), statistics)),
              features.slice(0, first, std::ssize(samples)));
    unreadable.insert(unreadable.end(), crops.skipped.begin(), crops.skipped.end());
    if (progress) progress(std::ssize(samples) + std::ssize(unreadable));
  });
  return {constant(features.slice(0, 0, std::ssize(samples))), tensor(samples), unreadable};
}

nn::Sequential with_recomputed_statistics(const nn::Sequential& trained,
                                          const datasets::Images& images, const Shape& shape,
                                          const datasets::PixelStatistics& statistics) {
  nn::Sequential encoder = trained.clone();
  encoder.replicate({});  // its statistics are this rank's alone
  const std::vector<nn::Module*> norms = batch_norms_in(encoder);
  const bool are_frozen = std::ranges::none_of(norms, &nn::Module::is_training);
  encoder.eval();
  if (are_frozen) return encoder;
  const Tensor weight = encoder.parameters().front();
  const std::int64_t count = shape[2] * shape[3] <= 64 * 64 ? 10'000 : 2'000;
  nn::recompute_statistics(encoder, [&] {
    datasets::centre_crops(
        images.select(fixed_sample(images, count)), crops_for(shape),
        [&](const datasets::Crops& crops) {
          if (crops.samples.size() > 1)
            std::ignore = encoder(datasets::normalize(crops.pixels.to(weight.device()), statistics)
                                      .to(weight.dtype()));
        });
  });
  return encoder;
}

}  // namespace weft::training
