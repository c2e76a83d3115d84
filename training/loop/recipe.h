// The parts of a run that follow from its settings, for the trainer and for later evaluation.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/training/trainer.h>

namespace weft::training {

/// The settings with those defaults that depend on the images. Throws an `InputError` that names
/// the flag, unless they suit the images.
Settings settled(Settings settings, const datasets::Images& images);
/// Only the `size`, `mean` and `deviation` are checked.
void check_input(const Settings& settings, std::int64_t channels);

/// Throws an `InputError` unless each of so many workers gets two images of a batch.
void check_batch_for(const Settings& settings, int workers);

// These take settled settings.

std::int64_t steps_of(const Settings& settings, std::int64_t images);
/// The images as the encoder sees them: [n, channels, height, width].
Shape shape_of(const Settings& settings, const datasets::Images& images);

bool is_sharded(const Settings& settings);
/// This rank's rows of each batch.
dist::Share rows_for(const Settings& settings, const dist::Group& group);

/// What a run with these settings starts from.
struct Start {
  std::unique_ptr<Method> method;
  std::unique_ptr<optim::Optimizer> optimizer;
  /// All that there are, with their values.
  std::map<std::string, double> options;
};
Start start_of(const Settings& settings, const Shape& images, Device device,
               const dist::Group& group = {});

/// Its encoder with random weights, on the CPU. That needs no method, so another program's can be
/// unknown here.
nn::Sequential initial_encoder(Settings settings, const Shape& images);

/// A copy of an encoder for evaluation; see `Trainer::encoder`.
nn::Sequential calibrated(const nn::Sequential& trained, const datasets::Images& images,
                          const Shape& shape, const datasets::PixelStatistics& statistics);

/// So many of the images, or all, in an order that is random but always the same.
std::vector<std::int64_t> sample_of(const datasets::Images& images, std::int64_t most);
/// How images of that `shape` are read for an encoder, in batches that keep its memory small.
datasets::CropOptions crops_for(const Shape& shape);

}  // namespace weft::training
