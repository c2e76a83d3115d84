#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/loader.h>

#include "autograd/engine/tape.h"
#include "datasets/image/cropping.h"
#include "datasets/thread_pool.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

/// A batch whose rows are being read.
struct PendingBatch {
  Index first;
  Array pixels;
  std::vector<std::future<void>> jobs = {};

  Crops finish() {
    Crops crops{constant(pixels), {}, {}};
    std::vector<Index> rows;
    for (Index row = 0; row < std::ssize(jobs); ++row) {
      try {
        jobs[row].get();
        rows.push_back(row);
      } catch (const InputError& error) {
        crops.skipped.push_back({first + row, error.what()});
      }
    }
    if (!crops.skipped.empty()) crops.pixels = index_select(crops.pixels, 0, tensor(rows));
    for (Index& row : rows) row += first;
    crops.samples = tensor(rows);
    return crops;
  }
};

}  // namespace

void centre_crops(const Images& images, CropOptions options,
                  const std::function<void(const Crops&)>& use) {
  const Extent size = checked_extent("centre_crops", options.size);
  if (options.batch < 1 || options.channels < 0)
    fail("centre_crops: needs a batch from 1 up and channels from 0 up, got {} and {}",
         options.batch, options.channels);
  const Resizing& resizing = options.resizing;
  if (!(resizing.crop_fraction >= least_crop_fraction && resizing.crop_fraction <= 1) ||
      resizing.interpolation == Interpolation::nearest)
    fail(
        "centre_crops: needs bilinear or bicubic interpolation, and a crop fraction from {} to 1, "
        "got {}",
        least_crop_fraction, resizing.crop_fraction);
  const Index channels = options.channels > 0 ? options.channels : images.channels();
  const Index count = images.size();
  const Index batches = count == 0 ? 0 : (count - 1) / options.batch + 1;
  const auto start_of = [&](Index batch) { return count * batch / batches; };

  if (const Tensor& all = images.pixels();
      all.defined() && resizing.crop_fraction == 1 &&
      all.shape() == Shape{count, channels, size.height, size.width}) {
    const Tensor samples = arange(count);
    for (Index i = 0; i < batches; ++i)
      use({slice(all, 0, start_of(i), start_of(i + 1)),
           slice(samples, 0, start_of(i), start_of(i + 1)),
           {}});
    return;
  }

  const Images readable = on_cpu(images);
  std::deque<PendingBatch> ahead;
  ThreadPool pool(options.threads);
  for (Index started = 0; started < batches || !ahead.empty(); ahead.pop_front()) {
    for (; started < batches && ahead.size() < 2; ++started) {
      const Index first = start_of(started);
      const Shape shape{start_of(started + 1) - first, channels, size.height, size.width};
      PendingBatch& batch = ahead.emplace_back(
          PendingBatch{first, Array::empty(shape, images.dtype(), Device::cpu())});
      for (Index row = 0; row < shape[0]; ++row) {
        std::byte* out = batch.pixels.slice(0, row, row + 1).data();
        batch.jobs.push_back(pool.submit([&, index = first + row, out] {
          const std::unique_ptr<Decoder> decoder = open_image(readable.item(index));
          const ResizedCrop crop{centre_box(decoder->extent(), size, resizing), size, out};
          constexpr float margin = 3;  // enough that JPEG downscaling leaves no visible trace
          decode_crops(*decoder, {&crop, 1}, format_of(readable, channels), margin,
                       resizing.interpolation);
        }));
      }
    }
    use(ahead.front().finish());
  }
}

}  // namespace weft::datasets
