#include <atomic>

#include "dist/group_impl.h"
#include "tests/support/pictures.h"

namespace weft::test {
namespace {

using datasets::Images;
using datasets::Loader;
using datasets::LoaderOptions;

Images scenes(std::int64_t count, std::int64_t broken = -1) {
  std::vector<Tensor> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i) all.push_back(scene(i, 20 + i, 31 - i));
  return {count, [=](std::int64_t index) {
            if (index == broken) throw InputError("it is mouldy");
            return all[index];
          }};
}

LoaderOptions small(std::int64_t batch) { return {.batch = batch, .size = 12, .device = device()}; }

}  // namespace

TEST_CASE("the loader's views are those of augment, with crops rounded to bytes") {
  const Tensor colour =
      stack({scene(0, 30, 40), scene(1, 30, 40), scene(2, 30, 40), scene(3, 30, 40)});
  for (const Tensor& images : {colour, slice(colour, 1, 0, 1)}) {
    datasets::Augmentation photo = datasets::photo_augmentation();
    photo.statistics = {};
    photo.size = {12, 16};
    const datasets::Augmentation plain{.gamma = {1, 2}, .statistics = {{0.5}, {2}}, .size = 48};
    const std::vector<datasets::Views> kinds{{photo, 3}, {plain, 2}};
    Loader loader(Images(images), {.batch = 2, .views = kinds, .seed = 7, .device = device()});
    for (int step = 0; step < 4; ++step) {
      const datasets::Batch batch = loader.next();
      CHECK(values(batch.samples) ==
            values(slice(datasets::shuffled(4, 7, step / 2), 0, step % 2 * 2, step % 2 * 2 + 2)));
      const auto expected = datasets::multi_crop(images.to(device()), batch.samples, kinds,
                                                 {.seed = 7, .epoch = step / 2});
      // Half a level, times what the jitter or the gamma may stretch it by.
      for (const int kind : {0, 1})
        CHECK(255 * levels_apart(batch.views[kind], expected[kind]) < (kind == 0 ? 2.5 : 0.8));
    }
  }
}

TEST_CASE("a loader that resumes after two steps gives the remaining six images") {
  Loader unbroken(scenes(10), small(2));
  Values seen = values(cat({unbroken.next().samples, unbroken.next().samples}));
  LoaderOptions later = small(2);
  later.first_step = 2;
  Loader resumed(scenes(10), later);
  for (int step = 2; step < 7; ++step) {
    const datasets::Batch batch = resumed.next();
    CHECK(gap(batch.views[0], unbroken.next().views[0]) == 0);
    for (const double sample : step < 5 ? values(batch.samples) : Values()) seen.push_back(sample);
  }
  std::ranges::sort(seen);
  CHECK(seen == values(arange(10)));
}

TEST_CASE("a batch is the same on any number of threads and ranks, even with a corrupt image") {
  on_ranks({1, 4}, [](const dist::Group& world) {
    LoaderOptions options = small(3);
    options.threads = 1;
    options.prefetch = 0;
    Loader whole(scenes(6, 4), options);
    options.threads = 5;
    options.prefetch = 3;
    Loader part(scenes(6, 4), options, world);
    const auto [begin, end] = world.share(3);
    int skips = 0;
    for (int step = 0; step < 6; ++step) {
      const datasets::Batch all = whole.next();
      const datasets::Batch own = part.next();
      CHECK(values(own.samples) == values(slice(all.samples, 0, begin, end)));
      CHECK(values(own.views[0]) ==
            values(slice(reshape(all.views[0], {2, 3, -1}), 1, begin, end)));
      CHECK(std::ranges::count(values(all.samples), 4) == 0);
      skips += !all.skipped.empty() && all.skipped[0].index == 4 &&
                       all.skipped[0].cause == "it is mouldy"
                   ? 1
                   : 0;
    }
    CHECK(skips == 3);
  });
}

TEST_CASE("the loader's global tensors are one process's batch, and take no communication") {
  on_ranks({2, 4}, [](const dist::Group& world) {
    LoaderOptions options = small(3);
    options.views = {{datasets::photo_augmentation(), 2}, {{.size = 8}, 3}};
    Loader alone(scenes(6, 4), options);
    options.global = true;
    Loader split(scenes(6, 4), options, world);
    for (int step = 0; step < 3; ++step) {
      const datasets::Batch expected = alone.next();
      const std::uint64_t calls = dist::GroupImpl::of(world)->calls();
      const datasets::Batch batch = split.next();
      const Tensor second_views = slice(batch.views[1], 0, 3, 6);
      const Tensor marked = reshape(batch.samples.to(DType::f32).to(device()), {3, 1, 1, 1});
      CHECK(dist::local_part(second_views + marked).shape()[0] == world.share(3).size());
      CHECK(dist::GroupImpl::of(world)->calls() == calls);
      CHECK(values(batch.samples) == values(expected.samples));
      for (const int kind : {0, 1})
        CHECK(values(batch.views[kind]) == values(expected.views[kind]));
    }
    options.rows = world.share(3);
    CHECK(error_of([&] { Loader(scenes(6), options, world); }) == has(".rows", "from_local"));
  });
}

TEST_CASE("views, masks and statistics of global tensors are one process's, with no gather") {
  on_ranks({2, 4}, [](const dist::Group& world) {
    const Tensor images = stack({scene(0, 9, 9), scene(1, 9, 9), scene(2, 9, 9)}).to(device());
    const Tensor samples = tensor<std::int64_t>({2, 0, 2});
    const auto results = [&](const dist::Group& group) {
      const datasets::Augmentation photo = datasets::photo_augmentation();
      const Tensor own_images = dist::distribute(images, group);
      const Tensor own_samples = dist::distribute(samples, group);
      const datasets::PixelStatistics statistics = datasets::pixel_statistics(own_images);
      return std::vector<Tensor>{
          datasets::augment(images, own_samples, photo, {.epoch = 1}),
          datasets::augment(own_images, samples, photo, {.views = 3}),
          datasets::augment(cat({own_images, own_images}), 2 * samples, photo),
          datasets::multi_crop(images, own_samples, {{photo, 1}, {{.size = 4}, 2}})[1],
          datasets::shuffled_patches(own_samples, 5),
          datasets::normalize(own_images, statistics),
          tensor<double>(statistics.mean)};
    };
    const std::vector<Tensor> expected = results({});
    const std::vector<Tensor> found = results(world);
    CHECK(dist::implicit_gathers(world) == 0);
    for (std::size_t i = 0; i < found.size(); ++i) {
      CAPTURE(i);
      CHECK(found[i].shape() == expected[i].shape());
      CHECK(values(found[i]) == values(expected[i]));
    }

    const Tensor split = dist::distribute(images, world);
    CHECK(values(datasets::augment(split, dist::distribute(samples, world), {})) ==
          values(datasets::augment(images, samples, {})));
    CHECK(values(Loader(Images(split), small(2)).next().views[0]) ==
          values(Loader(Images(images), small(2)).next().views[0]));
    CHECK(error_of([&] { datasets::augment(split, samples + 1, {}); }) == has("sample 3"));
    const Tensor unshared = dist::distribute(roll(samples, world.rank(), 0), world);
    CHECK(error_of([&] { sum(datasets::augment(images, unshared, {})); }) ==
          has("given to distribute"));
  });
}

TEST_CASE("the loader prefetches only a few batches, and passes a program's errors on") {
  std::atomic<int> reads = 0;
  const Tensor image = scene(0, 8, 8);
  {
    Loader loader({100'000, [&](std::int64_t) { return ++reads, image; }}, small(4));
    for (int step = 0; step < 3; ++step) loader.next();
  }
  CHECK(reads >= 12);
  CHECK(reads <= 20);

  const auto first_error = [](const Images& images) {
    return error_of<std::exception>([&] { Loader(images, small(2)).next(); });
  };
  CHECK(first_error({4, [](std::int64_t) -> Tensor { throw std::logic_error("a bug"); }}) ==
        "a bug");
  CHECK(first_error({4, [](std::int64_t) { return std::vector<std::byte>(); }}) ==
        has("nor any image", "empty"));
  CHECK(first_error({4, [&](std::int64_t) { return image.to(DType::f64); }}) == has("u8", "f64"));
  CHECK(first_error(scenes(1)) == has("batch", "1 images"));
}

TEST_CASE("centre crops come in order, without the images that cannot be read") {
  Values samples;
  Values skipped;
  datasets::centre_crops(scenes(7, 3), {.size = 8, .channels = 1, .batch = 3},
                         [&](const datasets::Crops& crops) {
                           CHECK(crops.pixels.shape() == Shape{crops.samples.size(), 1, 8, 8});
                           for (const double sample : values(crops.samples))
                             samples.push_back(sample);
                           for (const datasets::Unreadable& image : crops.skipped)
                             skipped.push_back(image.index);
                         });
  CHECK(samples == Values{0, 1, 2, 4, 5, 6});
  CHECK(skipped == Values{3});
}

}  // namespace weft::test
