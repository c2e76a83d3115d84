// The data loader. Threads prefetch batches of `Images`, so that memory holds only a few batches,
// however many images there are.
#pragma once

#include <weft/autograd/image_ops.h>
#include <weft/datasets/augmentation.h>
#include <weft/datasets/images.h>
#include <weft/dist/group.h>

namespace weft::datasets {

/// The options of a `Loader`.
struct LoaderOptions {
  /// The global batch size, over all ranks. An epoch drops its last batch if that is incomplete.
  std::int64_t batch = 128;
  /// The size of the views whose augmentation sets none.
  Size2d size = 224;
  std::vector<Views> views = {{photo_augmentation(), 2}};
  std::uint64_t seed = 0;
  /// To resume a run, the number of steps that it has taken.
  std::int64_t first_step = 0;
  /// This rank's rows of each batch. By default, its share.
  std::optional<dist::Share> rows = {};
  DType dtype = DType::f32;
  /// By default, the group's device.
  std::optional<Device> device = {};
  /// 0 means `threads()`.
  int threads = 0;
  /// The number of batches that are read ahead.
  int prefetch = 2;
  /// Whether `views` and `samples` are global tensors, with the whole batch's shapes. Each rank
  /// still reads only its share, and nothing is sent. It cannot be combined with `rows`.
  bool global = false;
  /// Resizes the crops with Pillow's bicubic filter, which is slower than the bilinear default.
  bool bicubic = false;
};

/// A step's batch: this rank's rows of it, or with `LoaderOptions::global` all of it.
struct Batch {
  std::int64_t step;   ///< from 0
  std::int64_t epoch;  ///< from 0
  /// As from `multi_crop`: for each kind, [views · rows, channels, height, width].
  std::vector<Tensor> views;
  /// Each row's image index, as i64 on the CPU: `index_select(labels, 0, batch.samples)`.
  Tensor samples;
  /// This rank's images that could not be read. Each was replaced by a random other image.
  std::vector<Unreadable> skipped;
};

/// A data loader that yields augmented views, epoch after epoch, in the order of `shuffled`. A
/// step's global batch is the same for any number of threads or ranks, and any `first_step`.
class WEFT_API Loader {
 public:
  Loader(const Images& images, LoaderOptions options, const dist::Group& group = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  std::int64_t steps_per_epoch() const;
  /// Waits for the next step's batch. This is not a collective.
  Batch next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// How an image is resized before its centre is cropped.
struct Resizing {
  /// The crop's side over the resized image's, such as 224 / 256. It is timm's `crop_pct`.
  double crop_fraction = 1;
  /// Bilinear or bicubic, and antialiased as in Pillow.
  Interpolation interpolation = Interpolation::bilinear;
  /// Resizes each side on its own, which changes the aspect ratio.
  bool squash = false;
  /// Rounds the crop's offset down as transformers does, and not to even as torchvision does.
  bool round_down = false;

  friend bool operator==(const Resizing&, const Resizing&) = default;
};

/// The options of `centre_crops`.
struct CropOptions {
  Size2d size = 224;
  /// 0 means as many as the images have.
  std::int64_t channels = 0;
  /// The largest batch size. The batches are as even as possible.
  std::int64_t batch = 64;
  /// 0 means `threads()`.
  int threads = 0;
  Resizing resizing = {};
};

/// A batch from `centre_crops`.
struct Crops {
  Tensor pixels;   ///< [rows, channels, height, width], in the images' dtype
  Tensor samples;  ///< each row's image index, as i64 on the CPU
  /// The images that could not be read. They have no row.
  std::vector<Unreadable> skipped;
};

/// Calls `use` with all the images once, in order. By default each is resized to just cover the
/// size, and its centre is cropped, as by torchvision's `Resize` and `CenterCrop`. The pixels are
/// on the CPU, except that a tensor which already has the size stays on its device.
WEFT_API void centre_crops(const Images& images, CropOptions options,
                           const std::function<void(const Crops&)>& use);

}  // namespace weft::datasets
