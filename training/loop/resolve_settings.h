// Checking the settings against the images, and what follows from the two.
#pragma once

#include <weft/datasets/images.h>
#include <weft/training/settings.h>

namespace weft::training {

/// Fills in the defaults that depend on the images. A setting that cannot be used is an
/// `InputError` that names its flag.
Settings resolve_settings(Settings settings, const datasets::Images& images);
/// Checks only `size`, `mean` and `deviation`.
void check_input_settings(const Settings& settings, std::int64_t channels);
/// Throws an `InputError` unless each of that many DiLoCo workers gets two images of a batch.
void check_batch_for(const Settings& settings, int workers);

/// Whether an option that is 0 or 1, and by default 0, is on.
bool is_set(const Settings& settings, const std::string& option);

// These take resolved settings.

std::int64_t total_steps(const Settings& settings, std::int64_t images);
/// The images as the encoder sees them: [n, channels, height, width].
Shape input_shape(const Settings& settings, const datasets::Images& images);

}  // namespace weft::training
