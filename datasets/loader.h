// Batches of `Images`, which threads read ahead. Memory holds a few batches, however many images
// there are.
#pragma once

#include <weft/datasets/augmentation.h>
#include <weft/datasets/images.h>
#include <weft/dist/group.h>

namespace weft::datasets {

/// For `Loader`.
struct LoaderOptions {
  /// The images of one step, on all ranks together. An epoch leaves out those that fill no batch.
  std::int64_t batch = 128;
  /// That of the views whose augmentation has no size of its own.
  Size2d size = 224;
  std::vector<Views> views = {{photo_augmentation(), 2}};
  std::uint64_t seed = 0;
  /// The steps that an earlier run has taken.
  std::int64_t first_step = 0;
  /// This rank's rows of each batch. By default, its share.
  std::optional<dist::Share> rows = {};
  DType dtype = DType::f32;
  /// By default, the group's.
  std::optional<Device> device = {};
  /// 0 stands for `threads()`.
  int threads = 0;
  /// The batches that are read while the program works on one.
  int prefetch = 2;
};

/// This rank's part of a step.
struct Batch {
  std::int64_t step;   ///< from 0
  std::int64_t epoch;  ///< from 0
  /// As from `multi_crop`: for each kind, [views · rows, channels, height, width].
  std::vector<Tensor> views;
  /// Each row's image, as i64 on the CPU: `index_select(labels, 0, batch.samples)`.
  Tensor samples;
  /// In the place of each of these, a random other image stands in.
  std::vector<Unreadable> skipped;
};

/// Random views, epoch after epoch without end, in the order of `shuffled`. The global batch of a
/// step is the same for any number of threads or ranks, and wherever the loader started.
class WEFT_API Loader {
 public:
  Loader(const Images& images, LoaderOptions options, const dist::Group& group = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  std::int64_t steps_per_epoch() const;
  /// Waits for the next step's batch. It is no collective.
  Batch next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// For `centre_crops`.
struct CropOptions {
  Size2d size = 224;
  /// 0 stands for the images'.
  std::int64_t channels = 0;
  /// The most images at a time. The batches are as even as possible.
  std::int64_t batch = 64;
  /// 0 stands for `threads()`.
  int threads = 0;
};

/// A batch from `centre_crops`.
struct Crops {
  Tensor pixels;   ///< [rows, channels, height, width], in the images' dtype
  Tensor samples;  ///< each row's image, as i64 on the CPU
  /// These have no row.
  std::vector<Unreadable> skipped;
};

/// Calls `use` with all the images once, in order. Each is resized to just cover the size, and its
/// centre is cropped, as by torchvision's `Resize` and `CenterCrop`. The pixels are on the CPU, but
/// those of a tensor that already has the size stay where they are.
WEFT_API void centre_crops(const Images& images, CropOptions options,
                           const std::function<void(const Crops&)>& use);

}  // namespace weft::datasets
