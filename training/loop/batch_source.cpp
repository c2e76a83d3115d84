#include "training/loop/batch_source.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>

#include "datasets/views.h"
#include "training/loop/resolve_settings.h"

namespace weft::detail {
namespace {

using training::Settings;

/// Keeps its position in the data in variables on the device, so that a step uploads nothing.
class TensorBatches : public BatchSource {
 public:
  TensorBatches(Tensor images, Settings settings, dist::Share rows)
      : images_(std::move(images)),
        settings_(std::move(settings)),
        first_row_(rows.begin),
        epoch_(counter({})),
        order_(counter({images_.shape()[0]})),
        cursor_(counter({rows.size()})) {}

  RankBatch batch(std::int64_t step, const std::vector<datasets::Views>& kinds) override {
    const std::int64_t steps_per_epoch = order_.size() / settings_.batch;
    const std::int64_t first = step % steps_per_epoch * settings_.batch + first_row_;
    if (step != next_ || step % steps_per_epoch == 0) {
      assign(epoch_, tensor<std::int64_t>({step / steps_per_epoch}, {}));
      host_order_ = datasets::shuffled(order_.size(), settings_.seed, step / steps_per_epoch);
      assign(order_, host_order_);
      assign(cursor_, arange(cursor_.size()) + static_cast<double>(first));
    }
    RankBatch batch{index_select(order_, 0, cursor_), epoch_, {}};
    assign(cursor_, cursor_ + static_cast<double>(settings_.batch));
    if (!settings_.teacher.empty())
      batch.host_samples = slice(host_order_, 0, first, first + cursor_.size());
    next_ = step + 1;
    datasets::ViewOptions options{.seed = settings_.seed};
    for (const auto& [augmentation, count] : kinds) {
      options.views = count;
      batch.views.push_back(datasets::views_of(images_, batch.samples, augmentation, epoch_,
                                               settings_.dtype, options));
      options.first_view += count;
    }
    return batch;
  }

  void note_replay(std::int64_t step) override { next_ = step + 1; }

 private:
  Tensor counter(const Shape& shape) const {
    return variable(zeros(shape, {DType::i64, images_.device()}), {.trainable = false});
  }

  Tensor images_;
  Settings settings_;
  std::int64_t first_row_;
  std::int64_t next_ = 0;
  Tensor epoch_;
  Tensor order_;   // of this epoch's images
  Tensor cursor_;  // the positions in that order of this rank's next images
  Tensor host_order_;
};

class LoaderBatches : public BatchSource {
 public:
  LoaderBatches(datasets::Images images, datasets::LoaderOptions options)
      : images_(std::move(images)), options_(std::move(options)) {}

  RankBatch batch(std::int64_t step, const std::vector<datasets::Views>& kinds) override {
    if (!loader_ || step != options_.first_step) {
      options_.first_step = step;
      options_.views = kinds;
      loader_.emplace(images_, options_);
    }
    ++options_.first_step;
    datasets::Batch batch = loader_->next();
    return {batch.samples.to(*options_.device), tensor<std::int64_t>({batch.epoch}, {}),
            std::move(batch.views), std::move(batch.skipped), batch.samples};
  }

 private:
  datasets::Images images_;
  datasets::LoaderOptions options_;
  std::optional<datasets::Loader> loader_;
};

}  // namespace

bool needs_loader(const datasets::Images& images, const Settings& settings) {
  return !images.pixels().defined() || is_set(settings, "bicubic");
}

std::unique_ptr<BatchSource> make_batch_source(const datasets::Images& images,
                                               const Settings& settings, dist::Share rows,
                                               Device device) {
  if (!needs_loader(images, settings))
    return std::make_unique<TensorBatches>(images.pixels(), settings, rows);
  const Shape shape = input_shape(settings, images);
  // On a CPU the same cores decode and train, so prefetching would only slow both down.
  return std::make_unique<LoaderBatches>(
      images, datasets::LoaderOptions{.batch = settings.batch,
                                      .size = {shape[2], shape[3]},
                                      .seed = settings.seed,
                                      .rows = rows,
                                      .dtype = settings.dtype,
                                      .device = device,
                                      .prefetch = device.is_cpu() ? 0 : 2,
                                      .bicubic = is_set(settings, "bicubic")});
}

}  // namespace weft::detail
