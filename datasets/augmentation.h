#pragma once

#include <weft/autograd/tensor.h>

namespace weft::datasets {

/// The mean and standard deviation of pixels in [0, 1]: one for each channel, or one for all.
struct PixelStatistics {
  std::vector<double> mean = {0};
  std::vector<double> deviation = {1};
};

/// Each channel's statistics over `images` [n, channels, height, width], which here and below are
/// u8, or f32 from 0 to 1. They are rounded to four decimals, or to six for f32.
WEFT_API PixelStatistics pixel_statistics(const Tensor& images);

/// ImageNet's RGB mean and standard deviation, which most pretrained models expect.
WEFT_API PixelStatistics imagenet_statistics();

/// Images as f32, scaled to [0, 1] and normalised.
WEFT_API Tensor normalize(const Tensor& images, const PixelStatistics& statistics);

/// An interval, such as the range of a random parameter.
struct Range {
  double low = 0;
  double high = 0;

  friend bool operator==(const Range&, const Range&) = default;
};

/// torchvision's `ColorJitter`: three factors and a hue shift, in a random order. The ranges are
/// SimCLR's at half strength.
struct Jitter {
  double probability = 0;
  Range brightness = {0.6, 1.4};
  Range contrast = {0.6, 1.4};
  Range saturation = {0.6, 1.4};
  /// As a fraction of the colour circle, from -0.5 to 0.5.
  Range hue = {-0.1, 0.1};
};

/// torchvision's `GaussianBlur`.
struct Blur {
  double probability = 0;
  Range sigma = {0.1, 2};
  /// The kernel size, which is odd. 0 means a tenth of the view's side, and at least 3.
  std::int64_t size = 0;
};

/// What happens to each view: crop, flip, gamma, brightness, jitter, greyscale, blur, solarise,
/// erase, normalise, vertical flip and quarter turns, in that order. The defaults are the quick
/// start's.
///
/// Areas are fractions of the image, and aspects are width over height. Aspects and gamma are drawn
/// uniformly in their logarithm. If ten draws of a box don't fit in the image, the crop is the
/// largest central one with an aspect in range, or nothing is erased.
struct Augmentation {
  /// The crop is resized bilinearly to `size`, and antialiased where it shrinks.
  Range crop_area = {0.85, 1};
  Range crop_aspect = {3.0 / 4, 4.0 / 3};
  /// The flip is horizontal.
  double flip_probability = 0.5;
  /// The power that pixels are raised to: from exp(-0.7) to exp(0.7).
  Range gamma = {0.4965853037914095, 2.0137527074704766};
  /// A factor. The result is clamped to 1.
  Range brightness = {0.6, 1.4};
  /// Random erasing, which sets a box to 0.
  double erase_probability = 1;
  Range erase_area = {0.05, 0.25};
  Range erase_aspect = {0.5, 2};
  PixelStatistics statistics = {};
  /// The size of a view. 0 means the image's size.
  Size2d size = 0;

  // These need images of one channel or three.
  Jitter jitter = {};
  double grey_probability = 0;
  Blur blur = {};
  /// Solarising inverts the values of 0.5 and above.
  double solarize_probability = 0;

  // These suit images that have no up and down, such as aerial and microscope ones.
  double vertical_flip_probability = 0;
  /// Rotates by 0, 90, 180 or 270 degrees, each as likely. The views must be square.
  bool quarter_turns = false;
};

/// A resized crop and a flip, with nothing else.
WEFT_API Augmentation crop_and_flip(Range area);

/// For colour photographs: crops of 20 to 100%, flips, jitter, greyscale and blur, as MoCo v2 has
/// them, with ImageNet's statistics.
WEFT_API Augmentation photo_augmentation();

/// Several views that share one augmentation.
struct Views {
  Augmentation augmentation = {};
  std::int64_t count = 2;
};

/// Which views of each sample to make. With the sample, these determine the random numbers.
struct ViewOptions {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t views = 2;
  /// The index of the first view.
  std::int64_t first_view = 0;
};

/// Random views of those `images` [n, channels, height, width] that the i64 `samples` index, as
/// f32: first view 0 of every sample, then view 1, and so on. A view depends only on the seed, the
/// epoch, the sample and its own index, so it is the same in any batch, on any rank.
///
/// If the samples or the images are a global tensor, so are the views, and nothing is sent. If both
/// are, the samples' indices are gathered.
WEFT_API Tensor augment(const Tensor& images, const Tensor& samples,
                        const Augmentation& augmentation, ViewOptions options = {});

/// `augment` for each kind of view, such as a few large ones and then many small ones. The views
/// are numbered consecutively, whatever `options.views` is.
WEFT_API std::vector<Tensor> multi_crop(const Tensor& images, const Tensor& samples,
                                        const std::vector<Views>& kinds, ViewOptions options = {});

/// For each row of `augment`, the numbers below `patches` in a random order, as i64 on the device
/// of the samples. Any prefix is a patch mask, which depends only on what the view does.
WEFT_API Tensor shuffled_patches(const Tensor& samples, std::int64_t patches,
                                 ViewOptions options = {});

}  // namespace weft::datasets
