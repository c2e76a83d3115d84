// Threads decode each image and resize its crops. The device does the rest of the augmentation.
#include <weft/autograd/factories.h>
#include <weft/datasets/dataset.h>
#include <weft/datasets/loader.h>

#include "autograd/distributed/global.h"
#include "datasets/image/cropping.h"
#include "datasets/thread_pool.h"
#include "datasets/views.h"
#include "dist/group_impl.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {

class Loader::State {
 public:
  State(const Images& images, LoaderOptions options, const dist::Group& group)
      : images_(on_cpu(images)),
        options_(std::move(options)),
        rows_(options_.rows.value_or(group.share(std::max<Index>(options_.batch, 0)))),
        device_(options_.device ? *options_.device : group.device()),
        next_step_(options_.first_step),
        pool_(options_.threads) {
    check();
    if (options_.global && group.size() > 1)
      layout_ = SplitLayout::even(dist::GroupImpl::of(group), 0, options_.batch);
    for (auto& [augmentation, count] : options_.views) {
      if (count < 1) fail("Loader: needs at least one view of each kind, got {}", count);
      if (augmentation.size.height == 0) augmentation.size.height = options_.size.height;
      if (augmentation.size.width == 0) augmentation.size.width = options_.size.width;
      kinds_.push_back(
          {view_recipe(augmentation), checked_extent("Loader", augmentation.size), count});
    }
  }

  Index steps_per_epoch() const { return images_.size() / options_.batch; }

  Batch next() {
    while (std::ssize(pending_) <= options_.prefetch) start_batch();
    for (const std::future<void>& job : pending_.front().jobs) job.wait();
    PendingBatch done = std::move(pending_.front());
    pending_.pop_front();
    for (std::future<void>& job : done.jobs) job.get();

    Batch batch{done.step, done.step / steps_per_epoch(), {}, tensor(done.used), {}};
    ViewOptions view{.seed = options_.seed};
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      view.views = kinds_[kind].count;
      batch.views.push_back(views_of(constant(done.crops[kind].to(device_)), tensor(done.samples),
                                     options_.views[kind].augmentation,
                                     tensor<Index>({batch.epoch}), options_.dtype, view,
                                     /*is_cropped=*/true));
      if (layout_)
        batch.views[kind] = make_global(batch.views[kind], layout_->repeated(view.views));
      view.first_view += view.views;
    }
    if (layout_) batch.samples = make_global(batch.samples, *layout_);
    for (const std::vector<Unreadable>& skipped : done.skipped)
      batch.skipped.insert(batch.skipped.end(), skipped.begin(), skipped.end());
    return batch;
  }

 private:
  struct ViewKind {
    formulas::ViewRecipe recipe;
    Extent size;
    Index count;
  };

  /// A batch that is being read. Each job writes only what belongs to its row.
  struct PendingBatch {
    Index step;
    std::vector<Index> samples;  // these key the views' random numbers
    std::vector<Index> used;     // the same, or their replacements
    std::vector<std::vector<Unreadable>> skipped;
    std::vector<Array> crops;  // for each kind
    std::vector<std::future<void>> jobs;
  };

  void check() const {
    const Index batch = options_.batch;
    if (batch < 1 || batch > images_.size())
      fail<InputError>("Loader: the batch must be from 1 to the {} images, got {}", images_.size(),
                       batch);
    if (rows_.begin < 0 || rows_.begin > rows_.end || rows_.end > batch)
      fail("Loader: rows {} to {} are not in a batch of {}", rows_.begin, rows_.end, batch);
    if (options_.global && options_.rows) {
      fail(
          "Loader: global tensors have each rank's even share, so .global cannot take .rows; for "
          "other shares, pass this rank's rows to dist::from_local");
    }
    if (options_.first_step < 0 || options_.prefetch < 0 || options_.prefetch > 1024)
      fail("Loader: needs a first_step from 0 up and a prefetch from 0 to 1024, got {} and {}",
           options_.first_step, options_.prefetch);
    if (options_.views.empty() || !is_floating(options_.dtype))
      fail("Loader: needs at least one kind of view, and a floating-point dtype");
  }

  void start_batch() {
    const Index step = next_step_++;
    const Index offset = step % steps_per_epoch() * options_.batch;
    if (offset == 0 || !order_.defined())
      order_ = shuffled(images_.size(), options_.seed, step / steps_per_epoch());
    const Index* order = array_of(order_).data<Index>() + offset;
    const std::vector<Index> samples(order + rows_.begin, order + rows_.end);

    PendingBatch batch{step, samples, samples, std::vector<std::vector<Unreadable>>(samples.size()),
                       {},   {}};
    for (const ViewKind& kind : kinds_) {
      batch.crops.push_back(Array::empty(
          {kind.count * rows_.size(), images_.channels(), kind.size.height, kind.size.width},
          images_.dtype(), Device::cpu()));
    }
    PendingBatch& added = pending_.emplace_back(std::move(batch));
    for (Index row = 0; row < rows_.size(); ++row)
      added.jobs.push_back(pool_.submit([this, &added, row] { fill(added, row); }));
  }

  RandomKey key_of(Purpose purpose, const PendingBatch& batch, Index row) const {
    return RandomKey(options_.seed, purpose)[batch.step / steps_per_epoch()][batch.samples[row]];
  }

  /// An unreadable image is replaced by a random one. The draw is keyed by the sample, so it needs
  /// no communication between ranks. If 100 draws fail, the first 1,000 images are tried.
  void fill(PendingBatch& batch, Index row) const {
    constexpr Index draws = 100;
    const Index count = images_.size();

    for (Index attempt = 0; attempt <= draws + std::min<Index>(count, 1000); ++attempt) {
      try {
        return read_crops(batch, row);
      } catch (const InputError& error) {
        batch.skipped[row].push_back({batch.used[row], error.what()});
      }
      const Bits128 random = key_of(Purpose::substitutes, batch, row).bits(attempt);
      batch.used[row] = attempt < draws ? static_cast<Index>(random.low % count) : attempt - draws;
    }
    fail<InputError>("cannot read {}, nor any image that was tried in its place: {}",
                     io::printable(images_.name(batch.samples[row])),
                     batch.skipped[row].front().cause);
  }

  void read_crops(const PendingBatch& batch, Index row) const {
    const std::unique_ptr<Decoder> decoder = open_image(images_.item(batch.used[row]));
    const RandomKey key = key_of(Purpose::augmentation, batch, row);
    std::vector<ResizedCrop> crops;
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      const auto& [recipe, size, count] = kinds_[kind];
      for (Index view = 0; view < count; ++view) {
        const Index index = view * rows_.size() + row;
        crops.push_back({draw_crop(recipe, key[crops.size()], decoder->extent()), size,
                         batch.crops[kind].slice(0, index, index + 1).data()});
      }
    }
    decode_crops(*decoder, crops, format_of(images_, images_.channels()), 1,
                 options_.bicubic ? std::optional(Interpolation::bicubic) : std::nullopt);
  }

  Images images_;
  LoaderOptions options_;
  dist::Share rows_;
  std::optional<SplitLayout> layout_;  // of the samples, if they are global
  Device device_;
  std::vector<ViewKind> kinds_;
  Index next_step_;
  Tensor order_;  // of the last epoch that was started
  std::deque<PendingBatch> pending_;
  ThreadPool pool_;  // declared last, so that its threads are joined first
};

Loader::Loader(const Images& images, LoaderOptions options, const dist::Group& group)
    : state_(std::make_unique<State>(images, std::move(options), group)) {}
Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

std::int64_t Loader::steps_per_epoch() const { return state_->steps_per_epoch(); }
Batch Loader::next() { return state_->next(); }

}  // namespace weft::datasets
